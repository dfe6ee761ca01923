"""The commands route."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import refusal, wait_for


@pytest.fixture(scope="module")
def shared(gateway):
    with gateway.create(env={"FROM_SESSION": "one"}) as made:
        yield made


def run(session, command, **fields):
    return session.act("commands", command=command, **fields)


def stream(session, command, accept="application/x-ndjson", **fields):
    return session.client.post(
        f"{session.path}/commands",
        json={"command": command} | fields,
        headers={"Accept": accept},
        stream=True,
    )


def events(response):
    lines = (line.removeprefix(b"data: ") for line in response.iter_lines(None))
    parsed = (json.loads(line) for line in lines if line.startswith(b"{"))
    return (event for event in parsed if event["type"] != "keepalive")


def is_running(session, word):
    return word in run(session, "cat /proc/[0-9]*/comm")["stdout"].split()


def test_a_command_gives_its_output_and_exit_code(shared):
    result = run(shared, "[[ -n $BASH ]] && pwd; printf 'a\\0\\xff' >&2; cat; exit 3")
    assert (result["status"], result["exit_code"]) == ("error", 3)
    assert (result["stdout"], result["stderr"]) == ("/workspace\n", "a\0\ufffd")
    assert run(shared, "kill -TERM $$")["exit_code"] == 143
    assert run(shared, "no-such-program")["exit_code"] == 127


def test_folder_variables_and_input(shared):
    shared.upload("sub folder/file", b"")
    text = "é$(x)\n" * 300_000
    result = run(
        shared,
        'ls; echo "$FROM_SESSION $OWN"; cat',
        cwd="sub folder",
        env={"OWN": "'2"},
        stdin=text,
    )
    assert (result["status"], result["stdout"]) == ("ok", "file\none '2\n" + text)
    assert "/workspace/none" in run(shared, "true", cwd="none")["stderr"]
    assert run(shared, "#" * ((128 << 10) - 9) + "\necho ok")["stdout"] == "ok\n"


def test_bad_commands_are_refused(shared):
    for body, status, word in [
        ({}, 400, "command"),
        ({"command": ["ls"]}, 400, "string"),
        ({"command": "ls", "shell": "sh"}, 400, "shell"),
        ({"command": "ls\0"}, 400, "NUL"),
        ({"command": "ls", "timeout": -1}, 400, "timeout"),
        ({"command": "#" * (128 << 10)}, 413, "Upload"),
    ]:
        response = shared.client.post(f"{shared.path}/commands", json=body)
        assert word in refusal(response, status)["message"]


def test_a_command_runs_while_a_cell_does(shared):
    cell = shared.begin("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)")
    assert run(shared, "echo beside")["stdout"] == "beside\n"
    assert shared.execution(cell)["status"] == "running"
    run(shared, "touch go")
    assert shared.finish(cell)["status"] == "ok"


def test_a_timeout_or_a_disconnect_kills_the_process_group(shared):
    run(shared, "cp /bin/sleep /tmp/sleeper || cp /bin/sleep sleeper")
    nap = "PATH=/tmp:.; sleeper 600 & echo begun; wait"
    with stream(shared, nap, timeout=600) as response:
        assert next(each := events(response)) == {"type": "stdout", "text": "begun\n"}
        wait_for(lambda: is_running(shared, "sleeper"), "the child to start")
        del each
    wait_for(lambda: not is_running(shared, "sleeper"), "the child to end")
    result = run(shared, nap, timeout=0.5)
    assert (result["status"], result["exit_code"]) == ("timeout", 137)
    wait_for(lambda: not is_running(shared, "sleeper"), "the child to end")


@pytest.mark.parametrize("accept", ["application/x-ndjson", "text/event-stream"])
def test_output_streams_in_whole_characters(shared, accept):
    script = "rm -f on; printf 'a\\xe2\\x82'; until [ -e on ]; do sleep .01; done; printf '\\xac'"
    with stream(shared, script, accept) as response:
        each = events(response)
        assert next(each) == {"type": "stdout", "text": "a"}
        shared.upload("on", b"")
        assert next(each) == {"type": "stdout", "text": "€"}
        (last,) = each
    assert (last["type"], last["exit_code"], last["stdout"]) == ("result", 0, "a€")


def test_a_flood_waits_for_its_reader_and_the_result_keeps_both_ends(shared):
    size = 26_000_000
    script = f"echo head; head -c {size} /dev/zero | tr '\\0' x; echo tail"
    with stream(shared, script, timeout=600) as response:
        run(shared, "sleep 1")
        *output, last = (json.loads(line) for line in response.content.splitlines())
    assert sum(len(event.get("text", "")) for event in output) == size + 10
    assert last["truncated"] and len(last["stdout"]) < 5 << 20
    assert last["stdout"].startswith("head\n") and last["stdout"].endswith("xtail\n")


def test_commands_follow_the_sandbox(session):
    session.act("hibernate")
    with ThreadPoolExecutor() as pool:
        doomed = pool.submit(run, session, "touch begun; sleep 600", timeout=600)
        wait_for(lambda: session.client.get(f"{session.path}/files/begun").ok, "the command")
        session.act("restart")
        assert doomed.result()["status"] == "died"
    assert run(session, "ls")["stdout"] == "begun\n"
    records = session.client.get("/v1/audit", params={"session": session.id}).text
    assert "touch begun; sleep 600" in records and "command.end" in records
