import json

import pytest

from slurm_tee.model import imports

HEADER = "workload,protection,mem,cpus,native_time,tee_time"
CLEAN = f"{HEADER}\nalign,sev,4096,8,1200.5,3601.5\nfold,sev,512,4,90,180\n"


def read(tmp_path, text):
    (tmp_path / "runs.csv").write_bytes(text.encode())
    return imports.read([tmp_path / "runs.csv"]).site


def site_file(tmp_path, workloads):
    rows = [f"w{i},sev,4G,8,{100 + i},{(100 + i) * (2.9 + i % 3 / 10)}" for i in range(workloads)]
    (tmp_path / "site.csv").write_text("\n".join([HEADER, *rows]))
    return tmp_path / "site.csv"


def test_imported_runs_are_kept_from_other_users(tmp_path):
    imports.save(tmp_path / "state", imports.Measurements([], read(tmp_path, CLEAN)))
    assert (tmp_path / "state/imported.json").stat().st_mode & 0o777 == 0o600


def test_a_clean_file_gives_its_slowdowns(tmp_path):
    found = [(run.workload, run.job.mem_mib, run.slowdown) for run in read(tmp_path, CLEAN)]
    assert found == [("align", 4096, 3), ("fold", 512, 2)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace("1200.5", "1.200,5").replace("3601.5", "3 601,5"),
        CLEAN.replace("1200.5", '"1,200.5"').replace("4096", '"4,096"'),
        "Our runs, March,,\n\n" + CLEAN.replace("\n", ",,\n,,,\n"),
        CLEAN.replace(HEADER, "Workload,PROTECTION,Mem,CPUs,Native time (s),TEE-time"),
        CLEAN.replace("sev", "SEV").replace("4096", "4 GB").replace(",90,", ",0:01:30,"),
        CLEAN.replace("fold", f"{HEADER}\nfold"),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_runs(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(",90,", ",-90,"), "line 3: native_time is '-90'"),
        (CLEAN.replace(",90,", ",0,"), "line 3: native_time is 0"),
        (CLEAN.replace(",180", ",1e12"), "line 3: slowdown is"),
        (CLEAN.replace(",180", ","), "line 3: tee_time is empty"),
        (CLEAN.replace("512", "NaN"), "line 3: mem is 'NaN'"),
        (CLEAN.replace("fold,sev", "fold,tdx"), "line 3: protection is 'tdx'"),
        (CLEAN.replace("1200.5", "1200,5"), "line 2: there are more cells"),
        (CLEAN.replace("cpus", "mem"), "column mem twice"),
        (CLEAN.replace("tee_time", "exits"), "lacks the columns tee_time"),
        (f'{HEADER}\nalign,sev,4G,8,100,"1,200"', "two readings"),
        (f"{HEADER}\nalign,sev,4G,8,100,1.200".replace(",", ";"), "two readings"),
        (f'machine,{HEADER}\n5.15,align,sev,4G,8,2,"2,500"', "two readings"),
        (f'{HEADER},kernel\nalign,sev,4G,8,2,"2,500",5.15', "two readings"),
        (HEADER, "no runs"),
        ("", "no header row"),
    ],
)
def test_a_bad_file_names_its_fault_and_changes_nothing(stee, tmp_path, text, cause):
    stee("model", "import", site_file(tmp_path, 3))
    kept = (tmp_path / "state/service/imported.json").read_bytes()
    (tmp_path / "bad.csv").write_text(text)
    assert cause in stee("model", "import", "--replace", tmp_path / "bad.csv", fails=True)
    assert (tmp_path / "state/service/imported.json").read_bytes() == kept


def test_an_unknown_column_is_named_and_ignored(tmp_path, capsys):
    text = CLEAN.replace("tee_time", "tee_time,Remarks") + ",,,,,,to be repeated"
    assert read(tmp_path, text) == read(tmp_path, CLEAN)
    assert "ignoring the columns remarks" in capsys.readouterr().err


def test_a_sites_measurements_change_its_predictions(stee, tmp_path):
    question = ("predict", "--json", "--protection=sev", "--mem=4G")
    stee("model", "import", site_file(tmp_path, 24))
    [verdict] = stee("model", "fit", "--json")
    assert verdict["adopted"]
    assert stee(*question)["slowdown"] == pytest.approx(3, rel=0.05)
    assert stee(*question, "--model=prior")["slowdown"] < 1.1
    assert "not adopted" in stee("model", "fit")
    assert stee(*question)["basis"] == "site"
    assert json.loads((tmp_path / "state/service/model.json").read_text())["format"] == 1


def test_a_sites_measurements_are_evaluated_beside_the_baselines(stee, tmp_path):
    [case] = stee("model", "evaluate", "--json", site_file(tmp_path, 14))["cases"]
    medians = {name: errors["median"] for name, errors in case["errors"].items()}
    assert medians.keys() == {"cost model", "paper", "constant", "prior"}
    assert medians["cost model"] < 1.1 < 2.5 < medians["prior"]
    stee("model", "plot", "--output", tmp_path / "plot.svg", tmp_path / "site.csv")
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_with_nothing_to_evaluate_it_says_what_is_needed(stee):
    assert "name CSV files" in stee("model", "evaluate", fails=True)
