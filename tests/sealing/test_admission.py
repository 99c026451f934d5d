"""The node's check that a sealed job has one step, apart from the rest of the node's code."""

import subprocess

from labkit.layout import CHECKOUT

CALLER = """
#include <stdio.h>
#include "prolog-epilog/sealed/sealed.h"
const char *job_path(const struct job *job, const char *name)
{
    return g_build_filename("job", name, NULL);
}
const char *job_text(const struct job *job, const char *group, const char *key)
{
    return "sev-snp";
}
int main(void)
{
    GError *error = NULL;
    puts(check_sealing(NULL, "", &error) ? "admitted" : error->message);
}
"""


def test_a_step_is_admitted_only_if_it_is_noted_as_the_first(tmp_path):
    glib = subprocess.check_output(["pkg-config", "--cflags", "--libs", "glib-2.0"], text=True)
    sources = [f"prolog-epilog/common/{name}.c" for name in ("backend", "error")]
    sources += ['-DTEE_LIBEXECDIR=""', "prolog-epilog/sealed/admission.c", "-xc", "-"]
    flags = ["-std=gnu23", "-D_GNU_SOURCE", "-I.", "-o", tmp_path / "admit"]
    argv = ["gcc", *flags, *sources, *glib.split()]
    subprocess.run(argv, input=CALLER, text=True, cwd=CHECKOUT, check=True)

    def admit():
        return subprocess.check_output([tmp_path / "admit"], cwd=tmp_path, text=True)

    assert "can't note" in admit()
    (tmp_path / "job").mkdir()
    assert admit() == "admitted\n"
    assert "has one step" in admit()
