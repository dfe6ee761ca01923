"""Notebooks over HTTP: running them, and exporting a session as one."""

import base64
import importlib
import json
import zlib

import nbformat
import pytest
from harness import refusal, wait_for
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

RUN = "/v1/notebooks/run"
NDJSON = {"Accept": "application/x-ndjson"}
SPIN = "print('begun', flush=True)\nimport time\nwhile True: time.sleep(0.01)"


def code(source, *tags):
    return new_code_cell(source, metadata={"tags": list(tags)} if tags else {})


def notebook(*cells, **metadata):
    cells = [code(cell) if isinstance(cell, str) else cell for cell in cells]
    return new_notebook(cells=cells, metadata=metadata)


def validated(document):
    """`validate` mends ids and only warns of it, so it must leave its copy alone."""
    copy = nbformat.from_dict(json.loads(json.dumps(document)))
    nbformat.validate(copy)
    assert copy == document
    return copy


def run(client, document, status="ok", **fields):
    answer = client.call("POST", RUN, {"notebook": document, "timeout": 100} | fields)
    assert answer["status"] == status, answer["error"]
    return nbformat.from_dict(answer | {"notebook": validated(answer["notebook"])})


def stream(client, document, **fields):
    body = {"notebook": document, "timeout": 100} | fields
    response = client.post(RUN, json=body, headers=NDJSON, stream=True)
    assert response.status_code == 200, response.text
    return response, map(json.loads, response.iter_lines(chunk_size=None))


def wait_for_stdout(events):
    next(event for event in events if event["type"] == "stdout")


def with_streams_joined(outputs):
    """How a stream is divided into messages depends on timing."""
    joined = []
    for output in outputs:
        if output.output_type == "stream" and joined and joined[-1].get("name") == output.name:
            joined[-1].text += output.text
        else:
            joined.append(output)
    return joined


@pytest.mark.client
def test_outputs_equal_those_of_nbclient(gateway, tmp_path):
    # Otherwise the first kernel on a machine may print that it builds this cache.
    importlib.import_module("matplotlib.font_manager")
    picture = base64.b64encode(b"\x89PNG\r\n\x1a\n" + zlib.compress(bytes(range(256)))).decode()
    document = notebook(
        "import sys\nfrom IPython.display import *",
        "print('é😀\\r', flush=True); print('b', file=sys.stderr, flush=True); print('c'); 6 * 7",
        new_markdown_cell("Text"),
        "  \n",
        f"display(Image(__import__('base64').b64decode('{picture}'), width=5), HTML('<b>a</b>'))",
        "JSON({'n': 0.1, 'list': [None]})",
        "one = display('a', display_id=True); display('b', display_id='two'); one.display('c')",
        "one.update(Markdown('d')); update_display('nowhere', display_id='three')",
        "display('e', display_id='two', metadata={'m': 1});",
        "print('gone', flush=True); clear_output(); print('kept')",
        "print('gone', flush=True); clear_output(wait=True); display(1); clear_output(wait=True)",
        "gone = display(1, display_id=True); clear_output(); print('kept'); gone.update(2)",
        code("def fail():\n    raise ValueError('é')\nprint('before')\nfail()", "raises-exception"),
        code("1 +", "raises-exception"),
        code("never", "skip-execution"),
        "import matplotlib.pyplot as plt\nplt.plot([1, 3, 2]);",
        "import pandas\npandas.DataFrame({'a': [1.5, None]})",
    )
    ours = run(gateway, document).notebook
    theirs = NotebookClient(
        document,
        kernel_name="python3",
        record_timing=False,
        resources={"metadata": {"path": tmp_path}},
    ).execute()
    for our_cell, their_cell in zip(ours.cells, theirs.cells, strict=True):
        if their_cell.cell_type == "code":
            their_cell.outputs = with_streams_joined(their_cell.outputs)
        assert our_cell == their_cell


def test_parameters_arrive_as_the_values_that_were_sent(gateway):
    values = {
        "text": '"\'\\ {x}\n%time\r\n\0\u2028!ls\u0085é😀"""',
        "größe": 10**30,
        "nested": {"a/b": [0.1, -1e-9, True, None, {}]},
    }
    document = notebook(
        new_markdown_cell("Title"),
        code("text = größe = None\nkept = 1", "parameters"),
        "import json; print(json.dumps([text, größe, nested, kept]))",
    )
    answer = run(gateway, document, parameters=values)
    cells = answer.notebook.cells
    assert cells[2].metadata.tags == ["injected-parameters"]
    assert json.loads(cells[3].outputs[0].text) == [*values.values(), 1]
    assert answer.notebook.metadata.papermill.parameters == values
    assert len(answer.warnings) == 1 and "nested" in answer.warnings[0]


def test_a_failure_names_its_cell_and_leaves_no_old_output_after_it(gateway):
    stale = new_code_cell("1", execution_count=9, outputs=[nbformat.v4.new_output("stream")])
    document = notebook("print('a')", new_markdown_cell(), "print('b'); 1 / 0", stale)
    before = {session.id for session in gateway.sessions()}
    answer = run(gateway, document, "error")
    cells, error = answer.notebook.cells, answer.error
    assert (error.cell, error.cell_id, error.ename) == (2, cells[2].id, "ZeroDivisionError")
    assert "1 / 0" in error.traceback and answer.cells_run == 2
    assert [output.output_type for output in cells[2].outputs] == ["stream", "error"]
    assert (cells[3].outputs, cells[3].execution_count) == ([], None)
    wait_for(lambda: {session.id for session in gateway.sessions()} <= before, "the session to go")
    assert run(gateway, document, allow_errors=True).notebook.cells[3].execution_count == 3


@pytest.mark.parametrize(
    ("source", "timeout", "status"),
    [(SPIN, 1, "timeout"), ("__import__('os')._exit(3)", 100, "died")],
    ids=["timeout", "died"],
)
def test_only_an_exception_is_excused_by_its_tag(gateway, source, timeout, status):
    answer = run(gateway, notebook(code(source, "raises-exception"), "1"), status, timeout=timeout)
    first, second = answer.notebook.cells
    assert answer.error.cell == 0 and answer.error.evalue
    assert first.outputs[-1].output_type == "error" and second.execution_count is None


def test_everything_else_in_the_notebook_is_kept(gateway, session):
    attachments = {"a.png": {"image/png": "AAAA"}}
    old = {"output_type": "display_data", "metadata": {}, "data": {"application/json": [10**40]}}
    document = notebook(
        new_markdown_cell("![](attachment:a.png)", attachments=attachments),
        new_code_cell("x", metadata={"tags": ["skip-execution"]}, outputs=[old]),
        new_code_cell("1", metadata={"mine": {"\0": 0.1}}),
        kernelspec={"name": "conda-env-mine-py", "display_name": "Mine", "language": "python"},
        language_info={"name": "python", "version": "3.6.1"},
        colab={"provenance": []},
    )
    document["future"] = document.cells[2]["future"] = [1]
    answer = gateway.call("POST", RUN, {"notebook": document, "session": session.id})["notebook"]
    assert answer["cells"][2]["outputs"][0]["data"] == {"text/plain": "1"}
    answer["cells"][2] |= {"outputs": [], "execution_count": None}
    assert answer == document


@pytest.mark.parametrize("minor", range(6))
def test_every_minor_version_runs_and_stays_valid(gateway, session, minor):
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [cell | {"source": source} for source in (["print('''a\r\n", "b''', n)"], [], "")]
    document = {"nbformat": 4, "nbformat_minor": minor, "metadata": {}, "cells": cells}
    text = "\ufeff" + json.dumps(document, indent=1).replace("\n", "\r\n")
    answer = run(gateway, text, session=session.id, parameters={"n": minor}).notebook
    assert answer.cells[1].outputs[0].text == f"a\nb {minor}\n"
    assert (answer.nbformat_minor, answer.metadata.kernelspec.name) == (minor, "python3")


def test_bad_requests_get_their_cause(gateway, session):
    julia = {"name": "julia-1.9", "display_name": "Julia", "language": "julia"}
    for fields, status, words in [
        ({"notebook": None}, 400, "notebook"),
        ({"notebook": {"nbformat": 3, "worksheets": []}}, 400, "version 3"),
        ({"notebook": '{"cells": ['}, 400, "cut short"),
        ({"notebook": notebook(kernelspec=julia)}, 400, "julia"),
        ({"parameters": {"import os;x": 1}}, 400, "import os;x"),
        ({"timeout": 0}, 400, "timeout"),
        ({"paramters": {}}, 400, "paramters"),
        ({"template": "nothing"}, 404, "nothing"),
        ({"session": "nothing"}, 404, "session"),
        ({"session": session.id, "template": "python3"}, 400, "not both"),
    ]:
        for headers in ({}, NDJSON):
            response = gateway.post(RUN, json={"notebook": notebook("1")} | fields, headers=headers)
            assert words in refusal(response, status)["message"]


def test_another_tenant_cannot_run_in_a_session(gateway, session):
    body = {"notebook": notebook("x = 1"), "session": session.id}
    refusal(gateway.tenant("notebook-guest").post(RUN, json=body), 404)


def test_progress_is_streamed_and_a_session_keeps_the_variables(gateway, session):
    session.run("x = 1")
    document = notebook(new_markdown_cell(), "x += 1\nprint(x)", "y = x")
    events = list(stream(gateway, document, session=session.id)[1])
    kinds = ["start", "cell_start", "stdout", "cell_end", "cell_start", "cell_end", "result"]
    assert [event["type"] for event in events] == kinds
    assert (events[0]["cells"], events[1]["label"]) == (2, "x += 1")
    assert (events[4]["cell"], events[4]["number"]) == (2, 2)
    assert session.execution(events[1]["execution"])["stdout"] == "2\n"
    assert session.value("y") == 2
    assert run(gateway, notebook(), session=session.id).cells_run == 0


def test_a_client_that_leaves_stops_its_run(gateway, session):
    response, events = stream(gateway, notebook(SPIN, "later = 1"), session=session.id)
    wait_for_stdout(events)
    second = {"notebook": notebook("1"), "session": session.id}
    assert refusal(gateway.post(RUN, json=second), 409)["code"] == "session_busy"
    response.close()
    assert session.value("'later' in dir()") is False
    run(gateway, notebook("1"), session=session.id)


def test_deleting_the_session_still_gives_what_has_run(gateway):
    _, events = stream(gateway, notebook("6 * 7", SPIN, "1"))
    id = next(events)["session"]
    wait_for_stdout(events)
    gateway.call("DELETE", f"/v1/sessions/{id}", status=204)
    *_, result = events
    assert result["status"] != "ok" and result["error"]["cell"] == 1
    assert validated(result["notebook"]).cells[0].outputs[0].data == {"text/plain": "42"}


def test_the_gateway_stops_cleanly_during_a_run(start_gateway):
    own = start_gateway()
    response, events = stream(own, notebook(SPIN))
    wait_for_stdout(events)
    own.restart()
    response.close()
    assert own.sessions() == []


def export(session):
    response = session.client.get(f"{session.path}/notebook")
    validated(response.json())
    document = nbformat.reads(response.content.decode(), 4)
    assert response.content.decode() == nbformat.writes(document) + "\n"
    return document


def test_a_session_is_exported_as_a_notebook_that_runs_again(gateway, session):
    assert export(session).cells == []
    sources = ["x = 'é'\nprint(x)", "1 / 0", "display(x); x * 2"]
    results = [session.execute(source) for source in sources]
    document = export(session)
    assert [cell.source for cell in document.cells] == sources
    for cell, result in zip(document.cells, results, strict=True):
        assert (cell.outputs, cell.execution_count) == (
            result["outputs"],
            result["execution_count"],
        )
        facts = cell.metadata.cellgate
        assert (facts.id, facts.status, facts.door) == (result["id"], result["status"], "http")
    assert run(gateway, document).notebook.cells[2].outputs == document.cells[2].outputs


def test_an_export_follows_a_fork_and_shows_a_death(session):
    session.run("before = 1")
    with session.fork()[0] as copy:
        copy.execute("__import__('os')._exit(3)")
        before, fatal, note = export(copy).cells
    assert before.source == "before = 1" and "lost" in note.source
    assert fatal.outputs[-1].output_type == "error"
    assert len(export(session).cells) == 1
