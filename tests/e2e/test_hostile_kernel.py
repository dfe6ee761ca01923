"""The kernel in hostile.py costs only its own session, and the gateway's memory stays bounded."""

import re
import shutil
from pathlib import Path

import pytest
from harness import is_sanitized, refusal, wait_for

pytestmark = pytest.mark.measures

CONFIG = """
max_message_mb = 4
max_stream_kb = 256
max_output_mb = 2
interrupt_grace = 1s

[template hostile]
image = python3
env.PYTHONPATH = /data/hostile
mount.hostile = hostile
"""
# A few messages of max_message_mb. The floods below send many times as much.
MOST_GROWTH_KB = 40 << 10


@pytest.fixture(scope="module")
def gateway(module_gateway):
    made = module_gateway(config=CONFIG, started=False)
    (made.folder / "hostile").mkdir()
    shutil.copy(Path(__file__).with_name("hostile.py"), made.folder / "hostile/sitecustomize.py")
    return made.start()


@pytest.fixture(scope="module")
def bystander(gateway):
    session = gateway.create()
    session.run("kept = 42")
    return session


@pytest.fixture
def hostile(gateway, bystander):
    with gateway.create(template="hostile") as session:
        before_kb = gateway.memory_kb()
        Path(f"/proc/{gateway.pid}/clear_refs").write_text("5")  # Resets the peak.
        yield session
        assert session.run("send(text('again'))")["stdout"] == "again"
    assert bystander.value("kept") == 42
    assert is_sanitized() or gateway.memory_kb("VmHWM") - before_kb < MOST_GROWTH_KB


def dropped(gateway, reason):
    found = re.search(
        rf'dropped_messages_total\S*"{reason}"\S* (\d+)', gateway.get("/metrics").text
    )
    return int(found[1]) if found else 0


def test_forged_replayed_and_malformed_messages_are_dropped_and_counted(gateway, hostile):
    bad = [
        "text('wrong key', key='other')",
        "once",
        "frame(b'no delimiter')",
        "frame(b'<IDS|MSG>', MORE) + frame(b'')",
        "message('stream', b'{')",
        "message('stream', b'[' * 1_000_000)",
        "text('parent', parent=b'null null')",
    ]
    before = dropped(gateway, "kernel_malformed")
    result = hostile.run(f"once = text('once'); send(once + {' + '.join(bad)})")
    assert result["stdout"] == "once"
    assert dropped(gateway, "kernel_malformed") - before == len(bad)


def test_content_of_the_wrong_shape_still_gives_a_json_result(hostile):
    result = hostile.execute(
        "kinds = 'stream display_data update_display_data execute_result error status'\n"
        "names = 'name text data metadata transient traceback ename evalue execution_count wait'\n"
        "for kind in kinds.split() + ['clear_output']:\n"
        "    for value in (None, -1, 1e308, '\\ud800\\0', [[], 1], {'text/plain': {}}):\n"
        "        send(message(kind, dict.fromkeys(names.split(), value)))\n"
        "send(text('end'))"
    )
    assert result["stdout"].endswith("end")


def test_a_huge_frame_is_dropped_with_a_note(hostile):
    result = hostile.run("send(text('x' * 60_000_000)); send(text('after'))")
    assert result["stdout"] == "after" and result["truncated"]


@pytest.mark.parametrize(
    "code, cause",
    [
        ("forever(frame(b'part', MORE) * 1000)", "ZeroMQ protocol"),
        ("send(struct.pack('>BQ', LONG | COMMAND, 1 << 40)); signal.pause()", "ZeroMQ protocol"),
        ("forever(b'\\xff' * 1000, 'shell')", "ZeroMQ protocol"),
        ("os.write(stream(), b'\\xff' * 100); signal.pause()", "protocol of its stream"),
        ("peers['iopub'].close(); os._exit(3)", "exited with code 3"),
    ],
    ids=["endless multipart", "huge command", "garbage", "garbage on the stream", "exit"],
)
def test_breaking_a_protocol_ends_the_sandbox(hostile, code, cause):
    result = hostile.execute(code)
    assert (result["status"], result["state_lost"]) == ("died", True)
    assert cause in result["error"]["evalue"]


@pytest.mark.parametrize(
    "start, piece",
    [
        ("struct.pack('>BQ', LONG, 1 << 60)", "bytes(1 << 20)"),
        ("b''", "text('x' * (1 << 20))"),
        ("b''", "message('display_data', {'data': {'text/plain': 'x' * (1 << 20)}})"),
    ],
    ids=["endless frame", "text", "displays"],
)
def test_a_flood_stops_nobody_and_ends_when_it_is_cancelled(hostile, bystander, start, piece):
    cell = hostile.submit(
        f"send({start})\n"
        "for count in range(1 << 30):\n"
        f"    send({piece})\n"
        "    if count == 60: open('flooded', 'w').close()",
        timeout=0,
    )
    wait_for(lambda: hostile.client.get(f"{hostile.path}/files/flooded").ok, "60 MB")
    assert bystander.value("kept") == 42
    assert hostile.execution(cell)["status"] == "running"
    hostile.act("interrupt")
    result = hostile.finish(cell)
    assert (result["status"], result["state_lost"]) == ("interrupted", True)


def test_silence_ends_with_the_time_out(hostile):
    result = hostile.execute("signal.pause()", timeout=0.1)
    assert (result["status"], result["state_lost"]) == ("timeout", True)


def test_another_sessions_ids_and_key_reach_nothing_of_it(hostile, bystander):
    cell = bystander.begin(
        "import json, os, time\n"
        "kernel = get_ipython().kernel\n"
        "secrets = [kernel.get_parent()['header'], kernel.session.key.decode()]\n"
        "with open('draft', 'w') as file: json.dump(secrets, file, default=str)\n"
        "os.rename('draft', 'secrets')\n"
        "while os.path.exists('secrets'): time.sleep(0.02)"
    )
    path = f"{bystander.path}/files/secrets"
    wait_for(lambda: bystander.client.get(path).ok, "the bystander's ids")
    result = hostile.run(
        f"theirs, their_key = {bystander.download('secrets').decode()}\n"
        "for key in (None, their_key):\n"
        "    options = dict(parent=theirs, key=key, session=theirs['session'])\n"
        "    send(text('crossed', **options))\n"
        "    send(message('execute_reply', {'status': 'error'}, **options), 'shell')\n"
        "    send(message('status', {'execution_state': 'idle'}, **options))"
    )
    assert result["stdout"] == "" and bystander.execution(cell)["status"] == "running"
    bystander.client.delete(path)
    result = bystander.finish(cell)
    assert (result["status"], result["stdout"]) == ("ok", "begun\n")


def test_a_file_name_that_is_not_text_stays_valid_json_in_an_error(hostile):
    hostile.run("name = b'a\\xff\\n\"'; os.mkdir(name); os.chdir(name); os.rmdir(b'../' + name)")
    response = hostile.client.post(f"{hostile.path}/fork")
    assert refusal(response, 409)["code"] == "cannot_snapshot" and response.content.decode()
