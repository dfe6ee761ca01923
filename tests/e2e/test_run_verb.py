"""`cellgate run`, and the example notebooks."""

import json
import re
import shlex
import shutil
import signal
import socket
import subprocess

import nbformat
import pytest
from harness import CELLGATE, ROOT, WAIT_S, clean_environment
from test_notebooks import SPIN, code, notebook, validated

EXAMPLES = ROOT / "notebooks/examples"


@pytest.fixture
def run(gateway, tmp_path):
    def run(*arguments, status=0, **options):
        done = gateway.cli("run", *arguments, cwd=tmp_path, **options)
        assert done.returncode == status, done.stderr
        assert not list(tmp_path.glob(".cellgate*"))
        return done

    return run


def save(path, *cells):
    path.parent.mkdir(exist_ok=True)
    nbformat.write(notebook(*cells), path)


def load(path):
    validated(json.loads(path.read_bytes()))
    return nbformat.read(path, 4)


def run_example(run, folder, name):
    """With the command that the notebook itself gives."""
    original = load(shutil.copy(EXAMPLES / f"{name}.ipynb", folder / f"{name}.ipynb"))
    run(*shlex.split(re.search("cellgate run (.*)", original.cells[0].source)[1]))
    return {cell.id: cell.get("outputs") for cell in load(folder / f"{name}.out.ipynb").cells}


def test_the_sales_report(run, tmp_path):
    outputs = run_example(run, tmp_path, "sales_report")
    assert outputs["load"][0].text.startswith("20,000 orders in 2024")
    table = outputs["by-month"][0].data["text/html"]
    assert "North" in table and "West" not in table
    assert "image/png" in outputs["chart"][0].data
    assert (tmp_path / "report/revenue.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "report/revenue.xlsx").read_bytes().startswith(b"PK")


def test_the_cleaning_of_readings(run, tmp_path):
    outputs = run_example(run, tmp_path, "clean_readings")
    assert outputs["naive"][0].ename == "ValueError" and outputs["explore"] == []
    assert outputs["clean"][0].text == "Filling in 10 of 240 readings.\n"
    assert (tmp_path / "readings.parquet").read_bytes().startswith(b"PAR1")


def test_the_growth_curve(run, tmp_path):
    outputs = run_example(run, tmp_path, "fit_growth")
    rate = re.search(r"\*\*(.*)\*\*", outputs["summary"][0].data["text/markdown"])[1]
    assert float(rate) == pytest.approx(0.4, abs=0.1)
    assert [output.text for output in outputs["resample"]] == ["500 of 500 resamples\n"]


def test_parameters_get_their_types(run, tmp_path):
    values = {"1": 1, "-.5": -0.5, "True": True, "null": None, '[1, "a"]': [1, "a"], "007": "007"}
    values |= {"2025-01-31": "2025-01-31", "a=b é": "a=b é", "": "", "NaN": "NaN", ".": "."}
    names = [f"p{i}" for i in range(len(values))]
    flags = [f"-p{name}={text}" for name, text in zip(names, values, strict=True)]
    (tmp_path / "p.json").write_text('{"p0": 0, "filed": 2}', encoding="utf-16")
    save(tmp_path / "in.ipynb", f"print([{', '.join(names)}, text, filed])")
    done = run("in.ipynb", *flags, "-r", "text=1", "-f", "p.json", "--show-output")
    assert done.stdout == f"{[*values.values(), '1', 2]}\n"
    assert 'No cell is tagged "parameters"' in done.stderr


def test_files_go_in_and_come_out(run, tmp_path):
    save(
        tmp_path / "project/in.ipynb",
        "!mkdir -p out/deep && cat 'data/é 1.csv' other.csv more/* > out/deep/all.csv",
    )
    for path, text in {"project/data/é 1.csv": "a", "other.csv": "b", "more/c": "c"}.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    uploads = ["-u", "project/data/é 1.csv", "-u", tmp_path / "other.csv", "-u", "more/"]
    run("project/in.ipynb", *uploads, "--download", "/workspace/out/deep/all.csv")
    assert (tmp_path / "out/deep/all.csv").read_text() == "abc"
    assert "missing.png" in run("project/in.ipynb", "-d", "missing.png", status=125).stderr


def test_a_failure_saves_what_ran_and_names_the_cell(gateway, run, tmp_path):
    save(tmp_path / "in.ipynb", "open('log', 'w').write('so far')", "1 / 0", "print('never')")
    before = {session.id for session in gateway.sessions()}
    done = run("in.ipynb", "-o", "in.ipynb", "-d", "log", "--json", status=1)
    cells = load(tmp_path / "in.ipynb").cells
    assert [cell.execution_count for cell in cells] == [1, 2, None]
    assert "[2/3] cell 2: 1 / 0" in done.stderr
    assert f"cell 2 (id {cells[1].id}) failed: ZeroDivisionError" in done.stderr
    summary = json.loads(done.stdout)
    assert (summary["status"], summary["error"]["cell"], summary["output"]) == (
        "error",
        1,
        "in.ipynb",
    )
    assert (tmp_path / "log").read_text() == "so far"
    assert {session.id for session in gateway.sessions()} <= before


def test_a_time_out_in_a_session_of_the_users(run, session, tmp_path):
    save(tmp_path / "in.ipynb", SPIN)
    done = run("in.ipynb", "--timeout", 0.5, "--session", session.id[:8], "-q", status=124)
    assert re.fullmatch(r"cellgate run: cell 1 \(id \w+\) timed out\n", done.stderr)
    assert session.state == "idle"


def test_ctrl_c_saves_what_ran(gateway, tmp_path):
    save(tmp_path / "in.ipynb", "6 * 7", code(SPIN, "raises-exception"), "1")
    command = [CELLGATE, "run", tmp_path / "in.ipynb", "--show-output"]
    with subprocess.Popen(
        command,
        env=gateway.environment,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert b"begun\n" in process.stdout
        process.send_signal(signal.SIGINT)
        assert process.wait(WAIT_S) == -signal.SIGINT
    cells = load(tmp_path / "in.out.ipynb").cells
    assert [cell.execution_count for cell in cells] == [1, 2, None]


def test_files_run_as_they_were_saved(run, session, tmp_path):
    old = {"output_type": "display_data", "data": {"application/json": [float("nan"), 10**400]}}
    cell = {"cell_type": "code", "source": ["'é'\r\n"], "outputs": [old]}
    text = json.dumps({"cells": [cell]}, indent=4, ensure_ascii=False).replace("\n", "\r\n")
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        done = run("-", "-s", session.id, input=text.encode(encoding), text=False)
        assert validated(json.loads(done.stdout)).cells[0].outputs[0].data["text/plain"] == ["'é'"]


def test_mistakes_are_told_before_anything_runs(run, session, tmp_path):
    save(tmp_path / "in.ipynb", "ran = 1")
    (tmp_path / "old.ipynb").write_text('{"nbformat": 3, "worksheets": []}')
    (tmp_path / "kept.ipynb").write_text("kept")
    for arguments, status, words in [
        (["missing.ipynb"], 125, "No such file"),
        (["old.ipynb"], 125, "version 3"),
        (["in.ipynb", "-o", "no/out.ipynb"], 125, "cannot write no/out.ipynb"),
        (["in.ipynb", "-o", "."], 125, "Is a directory"),
        (["in.ipynb", "-o", "kept.ipynb", "-p", "a b=1"], 125, '"a b"'),
        (["in.ipynb", "-p", "year"], 2, "NAME=VALUE"),
        (["in.ipynb", "-u", "missing.csv"], 2, "missing.csv"),
        (["in.ipynb", "-d", "../up"], 2, "../up"),
        (["in.ipynb", "-o", "-", "--json"], 2, "standard output"),
    ]:
        assert words in run(*arguments, "-s", session.id, status=status).stderr
    assert session.value("'ran' in dir()") is False
    assert (tmp_path / "kept.ipynb").read_text() == "kept"


def test_with_no_gateway_it_starts_its_own(run, tmp_path):
    save(tmp_path / "in.ipynb", "import os; os.getcwd()")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        default = {"CELLGATE_DEFAULT_URL": f"http://127.0.0.1:{unused.getsockname()[1]}"}
        run("in.ipynb", env=clean_environment() | default)
    assert load(tmp_path / "in.out.ipynb").cells[0].outputs[0].data["text/plain"] == "'/workspace'"


@pytest.mark.parametrize("ending", ["import sys; sys.exit(0)", "raise SystemExit", "exit()"])
def test_a_notebook_may_end_itself(run, session, tmp_path, ending):
    save(tmp_path / "in.ipynb", "ran = 1", f"{ending}\nran = 2", "ran = 3")
    summary = json.loads(run("in.ipynb", "-s", session.id, "--json").stdout)
    assert (summary["status"], summary["error"], summary["ended_early"]) == ("ok", None, True)
    assert [cell.execution_count for cell in load(tmp_path / "in.out.ipynb").cells] == [1, 2, None]
    assert session.value("ran") == 1
    for failure in ("exit(3)", "raise SystemExit('0')"):
        save(tmp_path / "in.ipynb", failure)
        assert "SystemExit" in run("in.ipynb", "-s", session.id, status=1).stderr


def test_saving_onto_the_input_keeps_the_old_outputs(run, session, tmp_path):
    path = tmp_path / "n.ipynb"
    save(path, "assert works", "print('costly')")
    (tmp_path / "link.ipynb").symlink_to("n.ipynb")
    path.chmod(0o600)
    session.run("works = True")
    for _ in range(2):
        before = path.read_bytes()
        run("n.ipynb", "-o", "n.ipynb", "-s", session.id)
        assert (tmp_path / "n.ipynb~").read_bytes() == before
    good = path.read_bytes()
    session.run("works = False")
    done = run("n.ipynb", "-o", "link.ipynb", "-s", session.id, "--json", status=1)
    first = tmp_path / "n.ipynb.~1~"
    assert json.loads(done.stdout)["backup"] == str(first) and str(first) in done.stderr
    with open(path) as file:
        run("-", "-o", "n.ipynb", "-s", session.id, stdin=file, status=1)
    assert first.read_bytes() == good and first.stat().st_mode & 0o777 == 0o600
    assert load(first).cells[1].outputs[0].text == "costly\n"
    run("n.ipynb", "-s", session.id, status=1)
    backups = sorted(each.name for each in tmp_path.glob("*~"))
    assert backups == ["n.ipynb.~1~", "n.ipynb.~2~", "n.ipynb~"]


def test_it_names_the_files_that_the_notebook_wrote(run, tmp_path):
    for name in ("same", "edited", "gone"):
        (tmp_path / name).write_text("old")
    commands = "mkdir -p out/deep .cache; echo 1 > out/deep/é.csv; echo 12 > outcome; rm gone"
    save(tmp_path / "in.ipynb", f"!{commands}; printf new > edited; touch .cache/x")
    uploads = ["-u", "same", "-u", "edited", "-u", "gone"]
    done = run("in.ipynb", *uploads, "-d", "out/", "--json")
    assert "  out/deep/é.csv (2 bytes)\n" in done.stderr
    assert "  outcome (3 bytes, not downloaded)\n" in done.stderr
    assert sorted(tuple(each.values()) for each in json.loads(done.stdout)["files"]) == [
        ("edited", "modified", 3),
        ("gone", "deleted", 0),
        ("out/deep/é.csv", "created", 2),
        ("outcome", "created", 3),
    ]
    quiet = run("in.ipynb", *uploads, "-d", "out/", "-q").stderr
    assert "outcome" in quiet and "--download" in quiet and "é.csv" not in quiet


def test_yaml_parameters_are_those_of_papermill(run, session, tmp_path):
    from papermill.iorw import read_yaml_file

    (tmp_path / "p.yaml").write_text(
        """# A comment
numbers: [1, -0.5, .5, +3, 2., 1_000, 1.0e+3, 123456789012345678901234567890]
words: [yes, Off, true, ~, '007', "NaN", 2025-01-31, 1.2.3, !!str 5, é]
empty:
base: &base {a: [1], b: 'it''s'}
copy: *base
text: |
  two
  lines
"""
    )
    expected = read_yaml_file(str(tmp_path / "p.yaml"))
    save(tmp_path / "in.ipynb", f"print([{', '.join(expected)}])")
    done = run("in.ipynb", "-f", "p.yaml", "-s", session.id, "--show-output")
    assert done.stdout == f"{list(expected.values())}\n"


DOUBLING = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    "name, text, words",
    [
        ("p.json", '{"a": 1,\n "b": NaN}', "line 2: .*NaN.*write null"),
        ("p.json", '{"a": 1,\n\n "b": -Infinity}', "line 3: .*Infinity"),
        ("p.json", '{"a": 1,\r\n "b": 2,\r\n}', "line 3: string or '}' expected"),
        ("p", '{"a": 1,\n "b": None}', "line 2: invalid token near 'None'"),
        ("p.json", '{"a": 1,\n "b": "\udce9"}', "line 2: unable to decode"),
        ("p.json", "\n[1]", "line 2: .*JSON object"),
        ("p.yaml", "a: 1\nb: [1, 2\nc: 3", "line 3: did not find expected ',' or ']'.* line 2"),
        ("p.yaml", "a: 1\n  b: 2", "line 2: mapping values are not allowed"),
        ("p.yaml", "a:\n\tb: 2", "line 2: found character that cannot start"),
        ("p.yaml", "a: 1\nb: \udce9x\n\n", "line 2: .*UTF-8"),
        ("p.yaml", "a: 1\nb: .nan", "line 2: .nan is not a finite number"),
        ("p.yml", "a: 1\nb: NaN", "line 2: NaN is not a finite number"),
        ("p.yaml", "a: 1\nzip: 01234", "line 2: 01234 could be a number or text"),
        ("p.yaml", "at: 12:30", "line 1: 12:30 could be a number or text"),
        ("p.yaml", "a: &a [*a]", "line 1: a is not the anchor"),
        ("p.yaml", "a: !!binary aGk=", "line 1: .*binary is not supported"),
        ("p.yaml", "a: 1\n---\nb: 2", "line 2: a second document"),
        ("p.yaml", "", "line 1: the file has no parameters"),
        pytest.param("p.yaml", "a: " + "[" * 10**5, "line 1: .*nested too deeply", id="deep"),
        pytest.param("p.yaml", DOUBLING, r"line \d+: the parameters are too large", id="large"),
    ],
)
def test_a_mistake_in_a_parameters_file_is_placed(run, tmp_path, name, text, words):
    (tmp_path / name).write_bytes(text.encode(errors="surrogateescape"))
    save(tmp_path / "in.ipynb", "1")
    assert re.search(f"{name}, {words}", run("in.ipynb", "-f", name, status=2).stderr)
