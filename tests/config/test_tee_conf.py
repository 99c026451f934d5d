import configparser
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labkit.layout import CHECKOUT
from slurm_tee import cli, paths
from slurm_tee.config import applied, load_applied, slurm_conf
from slurm_tee.config.keys import keys
from slurm_tee.config.parse import parse
from slurm_tee.errors import UserError

EXAMPLE = (CHECKOUT / "contrib/examples/tee.conf").read_text()


@pytest.fixture
def stee(tmp_path, monkeypatch, capsys):
    """Runs `stee config ACTION` on a text, and gives its status and its stderr."""
    monkeypatch.setattr(paths, "CONF_DIR", str(tmp_path))
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    (tmp_path / "slurm.conf").write_text("PartitionName=amd\nPartitionName=intel\n")

    def run(action, text):
        (tmp_path / "tee.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli.main(["config", action]), capsys.readouterr().err

    return run


def files():
    return {file.name: file.read_bytes() for file in applied.folder().iterdir()}


@pytest.mark.parametrize(
    "text",
    [
        EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace("\n", "\r"),
        EXAMPLE.upper(),
        "\ufeff" + EXAMPLE,
        EXAMPLE.replace("\n", " \n\t ").replace("[", "[ ").replace(" = ", "\xa0=\t"),
        EXAMPLE.replace("64G", '"65536 MiB"  # as in gres.conf'),
        b"# caf\xe9\n" + EXAMPLE.encode(),
    ],
    ids=["crlf", "cr", "upper", "bom", "spaces", "quotes", "latin-1"],
)
def test_a_file_as_people_save_it_gives_the_same_result(stee, text):
    stee("apply", EXAMPLE)
    clean = files()
    assert stee("apply", text) == (0, "")
    assert files() == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[cluster]\nemulate = no", "2: unknown key 'emulate'; [cluster] takes emulation"),
        ("[cluster]\nemulation = maybe", "2: emulation must be yes or no, not 'maybe'"),
        ("[cluster]\nemulation=no\nEmulation=yes", "3: emulation is already set on line 2"),
        ("\n[partiton amd]", "2: unknown section [partiton amd]; choose from cluster"),
        ("[partition amd\nprotection=sev", "1: expected [section] or key = value"),
        ("protection = sev", "1: 'protection = sev' comes before the first [section]"),
        ("[partition]", "1: [partition] needs a name"),
        ("[partition amd]", "1: [partition amd] needs the key protection"),
        ("[partition amd]\nprotection =", "2: protection must be one of none, sme, sev"),
        ("[partition amd]\nprotection=sgx", "1: [partition amd] needs the key epc"),
        ("[partition amd]\nprotection=sev\nepc=1G", "3: epc is only for sgx"),
        ("[partition amd]\nprotection=sgx\nepc=17T", "3: epc must be a size from 1M to 16T"),
        ("[partition arm]\nprotection=sev", "1: Slurm has no partition arm; it has amd, intel"),
        ("[partition amd]\nprotection=sev\n[partition AMD]", "3: [partition AMD] already began"),
        ("[level high]\nprotections=none", "1: high is a built-in level"),
        ("[level phi]\nprotections=", "2: protections must be one of"),
        ("[account a]\nminimum=phi", "2: unknown level 'phi'; choose from none, low"),
        ("[guest]\nfirmware=default", "2: firmware = default needs emulation"),
        ("[guest]\nimage=guest", "2: image must be an absolute path"),
        ("[guest]\nmemory_base=1,5G", "2: memory_base must be a size"),
        ("[placement]\nmax_slowdown=0.5", "2: max_slowdown must be a factor of at least 1"),
        ("[cluster]".encode("utf-16"), "1: a character that is not plain text"),
    ],
)
def test_a_mistake_is_named_with_its_line(stee, text, message):
    status, errors = stee("check", text)
    assert status == 1
    assert f"tee.conf:{message}" in errors


@pytest.mark.parametrize("rest", ["h/stee", "h?a", "h:68x8", "h:65536", "[::1", "me@h", "a..b", ""])
def test_a_url_that_the_client_could_not_follow_is_refused(stee, rest):
    assert "2: url must be" in stee("check", f"[service]\nurl = https://{rest}")[1]


@pytest.mark.parametrize("rest", ["ctl", "ctl-1.example.org:6828", "[::1]:6828"])
def test_a_url_may_have_capitals_and_a_last_slash(rest):
    assert parse(f"[service]\nurl = HTTP://{rest}/", "f").service["url"] == f"http://{rest}"


def test_every_mistake_is_reported_at_once_and_check_writes_nothing(stee):
    assert re.findall(r"conf:(\d+)", stee("check", "[guest]\na=1\nb=2\n[x]")[1]) == ["2", "3", "4"]
    assert stee("check", EXAMPLE) == (0, "")
    assert not applied.folder().exists()


def test_no_cut_of_the_file_makes_a_tee_partition_plain(stee):
    for length in range(0, len(EXAMPLE), 3):
        stee("apply", EXAMPLE)
        before = files()
        if stee("apply", EXAMPLE[:length])[0]:
            assert files() == before
        protections = {name: row["protection"] for name, row in load_applied().partitions.items()}
        assert protections == {"amd": "sev-snp", "intel": "sgx"}
        assert load_applied().accounts == {"hospital": {"minimum": "phi"}}


def test_a_partition_can_be_retired_on_purpose(stee, tmp_path):
    stee("apply", EXAMPLE)
    assert "would lose sgx" in stee("apply", "[partition amd]\nprotection=none")[1]
    (tmp_path / "slurm.conf").write_text("PartitionName=amd\n")
    assert "lose their minimum" in stee("apply", "[partition amd]\nprotection=none")[1]
    assert stee("apply", "[partition amd]\nprotection=none\n[account hospital]\nminimum=none") == (
        0,
        "",
    )


@pytest.mark.parametrize("stored", ["", '{"format": 0}'])
def test_protections_are_kept_when_site_json_is_damaged_or_of_another_release(stee, stored):
    text = EXAMPLE + "\n[qos a;b]\nminimum = low\n"
    stee("apply", text)
    whole = files()
    (applied.folder() / "site.json").write_text(stored)
    assert "would lose sev-snp" in stee("apply", "")[1]
    assert "[account hospital]" in stee("apply", text.replace("hospital", "clinic"))[1]
    assert "[qos a;b]" in stee("apply", EXAMPLE)[1]
    assert stee("apply", text) == (0, "")
    assert files() == whole


def test_with_no_record_of_what_is_protected_apply_gives_a_remedy_that_works(stee):
    stee("apply", EXAMPLE)
    for name, content in files().items():
        (applied.folder() / name).write_bytes(content[: len(content) // 2])
    assert "remove node.ini" in stee("apply", "")[1]
    (applied.folder() / "node.ini").unlink()
    assert stee("apply", EXAMPLE) == (0, "")


def test_without_slurm_conf_the_names_go_unchecked_and_it_says_so(stee, tmp_path):
    (tmp_path / "slurm.conf").unlink()
    status, errors = stee("apply", EXAMPLE)
    assert status == 0
    assert "not checked against Slurm's partitions" in errors
    assert stee("apply", "")[0] == 1


def test_slurm_conf_is_read_through_includes_and_continued_lines(tmp_path):
    (tmp_path / "slurm.conf").write_text(
        "ClusterName=big\ndefmempercpu = 2000 # DefMemPerNode=1\nInclude %c.conf\n"
    )
    (tmp_path / "big.conf").write_text(
        'PartitionName=DEFAULT\n#PartitionName=old\nPartitionName="amd" \\\n MaxMemPerCPU=9\n'
    )
    assert slurm_conf.read(tmp_path / "slurm.conf") == (["amd"], {"def_mem_per_cpu": 2000})


def test_the_nodes_file_says_what_each_partition_satisfies(stee):
    stee("apply", EXAMPLE)
    node = configparser.ConfigParser()
    node.read(applied.folder() / "node.ini")
    assert (node["cluster"]["format"], node["cluster"]["emulation"]) == ("1", "false")
    assert node["cluster"]["sensitive_accounts"] == "hospital;"
    assert node["guest"]["memory_base"] == "384"
    assert node["partition amd"]["tee"] == "auto;sev;sev-es;sev-snp;"
    assert node["partition intel"]["levels"] == "none;low;medium;high;phi;"
    assert dict(node["unlisted"]) == {"protection": "none", "tee": "auto;none;", "levels": "none;"}


@given(st.text(st.characters(codec="utf-8")))
def test_text_stays_text_in_lua(text):
    program = f"io.write({applied.lua(text)})".encode()
    assert subprocess.check_output(["lua5.1", "-"], input=program) == text.encode()


@given(st.lists(st.sampled_from(EXAMPLE.splitlines()) | st.text(max_size=12), max_size=12))
def test_any_file_is_applied_or_refused_with_a_line(lines):
    try:
        site = parse("\n".join(lines), "f")
    except UserError as error:
        assert re.match(r"f:[1-9]", str(error))
    else:
        assert applied.node_ini(site).count("\nprotection=") == len(site.partitions) + 1


def test_every_key_is_documented():
    page = (CHECKOUT / "docs/configuration.md").read_text()
    assert [key.name for key in keys() if f"`{key.name}`" not in page] == []
