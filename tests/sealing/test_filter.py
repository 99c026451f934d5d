"""Where the submit filter puts sealed jobs, and that nothing else serves a level that needs one."""

import pytest

from filter.controller import LUAS, SITE, Controller

SEALED_SITE = f"""{SITE}
[level genomes]
protections = sev-snp, sgx
sealed = yes
[level enclave]
protections = sgx
[account biobank]
minimum = restricted
"""


@pytest.fixture(scope="module", params=LUAS)
def ctld(request, tmp_path_factory):
    with Controller(request.param, tmp_path_factory.mktemp("filter")) as controller:
        yield controller.apply(SEALED_SITE)


@pytest.mark.parametrize(
    "job",
    [
        {},
        {"tee": "sev"},
        {"min_nodes": 2},
        {"partition": "plain,sev,sgx,snp"},
        {"sensitivity": "low"},
        {"sensitivity": "restricted"},
        {"sensitivity": "genomes"},
        {"account": "biobank"},
    ],
)
def test_a_sealed_job_goes_to_snp(ctld, job):
    assert ctld.submit(tee_sealed="bundle", **job)["partition"] == "snp"


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"sensitivity": "restricted"}, "a sealed job (--tee-sealed) would do"),
        ({"sensitivity": "restricted", "partition": "snp"}, "(--tee-sealed) would do"),
        ({"sensitivity": "genomes", "tee": "sgx"}, "no partition open to you satisfies"),
        ({"account": "biobank", "tee": "sev"}, "the minimum of account biobank"),
        ({"tee_sealed": "b", "sensitivity": "enclave"}, "no partition open to you satisfies"),
        ({"tee_sealed": "b", "partition": "sev"}, "does not satisfy --tee-sealed"),
        ({"tee_sealed": "b", "tee": "none"}, "no partition open to you satisfies"),
        ({"tee_sealed": "b", "tee_image": "a.sif"}, "brings its own image"),
        ({"script": "#!/bin/sh\n#SBATCH --tee-sealed=b\n", "environment": {}}, "did not arrive"),
    ],
)
def test_a_refusal_names_its_cause(ctld, job, words):
    answer = ctld.submit(**job)
    assert answer.refused
    assert words in answer.said


def test_an_update_keeps_a_job_where_it_can_be_sealed(ctld):
    sealed = ctld.submit(tee_sealed="b", sensitivity="restricted")
    assert "does not satisfy" in ctld.update(sealed, partition="sev").said
    assert not ctld.update(sealed, account="biobank").refused
    assert ctld.update(ctld.submit(tee="sev-snp"), account="biobank").refused
