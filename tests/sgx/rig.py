"""Settings, images and jobs for the tests of containers."""

import re
import subprocess

import pytest

from labkit import sgx

SGX = ("--tee=sgx", "--mem=128")
NOTICE = "the script and its shell run outside the enclave"

needs_apptainer = pytest.mark.skipif(
    not sgx.APPTAINER.exists(), reason="no Apptainer; contrib/setup installs it with micromamba"
)
ENGINES = [pytest.param("apptainer", marks=needs_apptainer), "podman"]


def configured(lab, engine=None, *, emulation=True, **keys):
    """Sets keys of the partitions sgx and sev for a while. None takes a key out."""
    if engine:
        keys |= {"engine": engine, "engine_path": sgx.APPTAINER if engine == "apptainer" else None}
    text = (lab.paths.conf_dir / "tee.conf").read_text()
    for key, value in keys.items():
        text = re.sub(rf"(?m)^{key} = .*\n", "", text)
        if value is not None:
            text = re.sub(r"(?m)^\[partition (sgx|sev)\]$", rf"\g<0>\n{key} = {value}", text)
    if not emulation:
        text = text.replace("emulation = yes", "emulation = no").replace("firmware = default", "")
    return lab.changed("tee.conf", text=text)


def variant(lab, files, name="image"):
    """The lab's image without the marks of SCONE, and with these files."""
    root = lab.folder() / name
    subprocess.run(["cp", "--archive", "--link", sgx.default_image(lab.paths), root], check=True)
    for mark in "sgx-musl.conf", "scone-production":
        (root / "etc" / mark).unlink()
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
    return root


def scone_debug(lab, name="image"):
    return variant(lab, {"opt/scone/lib/ld-scone-x86_64.so.1": b""}, name)


def gramine(lab, *, debug):
    """Laid out as GSC does. The signature is a SIGSTRUCT with only its header and attributes."""
    signature = bytearray(1808)
    signature[:16] = bytes.fromhex("06000000e10000000000010000000000")
    signature[928] = 0b110 if debug else 0b100
    loader = "gramine/meson_build_output/bin/gramine-sgx"
    return variant(lab, {loader: b"", "gramine/app_files/entrypoint.sig": signature})


def srun(lab, script, *options, **keywords):
    return lab.run(["srun", *SGX, *options, "bash", "-c", script], **keywords)


def refusal(lab, *options, **keywords):
    """What a job is told, once it is known that none of it ran."""
    done = srun(lab, "echo ran", *options, **keywords)
    assert done.returncode != 0
    assert done.stdout == ""
    return done.stderr
