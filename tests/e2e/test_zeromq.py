"""POST /v1/sessions/{id}/connection, with jupyter_client and jupyter console."""

import contextlib
import json
import sys

import pexpect
import pytest
import zmq
from frontend import begin, dropped, execute, jupyter_environment, output, parent_of, reply_to
from harness import WAIT_S, Session, clean_environment, refusal, wait_for
from jupyter_client import BlockingKernelClient
from jupyter_client.session import Session as Signer


@contextlib.contextmanager
def connect(file):
    client = BlockingKernelClient()
    client.load_connection_info(file)
    client.start_channels(hb=False)
    try:
        client.wait_for_ready(WAIT_S)
        yield client
    finally:
        client.stop_channels()


@contextlib.contextmanager
def raw_socket(file, port, kind, **options):
    with zmq.Context() as context, context.socket(kind) as socket:
        for name, value in ({"linger": 0, "rcvtimeo": WAIT_S * 1000} | options).items():
            setattr(socket, name, value)
        socket.connect(f"tcp://{file['ip']}:{file[port]}")
        yield socket


def is_listening(gateway, file):
    with open(f"/proc/{gateway.pid}/net/tcp") as table:
        return f"0100007F:{file['shell_port']:04X} 00000000:0000 0A" in table.read()


@pytest.fixture(scope="module")
def shared(gateway):
    with gateway.create() as made:
        yield made


@pytest.fixture(scope="module")
def file(shared):
    return shared.act("connection")


def test_jupyter_client_shares_a_session_with_http(gateway, shared, file):
    assert shared.act("connection") == file and is_listening(gateway, file)
    shared.run("x = 41")
    with connect(file) as client:
        hook = {"allow_stdin": True, "stdin_hook": lambda _: client.input("1")}
        assert output(client, "print(x + int(input()))", **hook) == "42\n"
        assert "zip" in client.complete("zi", reply=True, timeout=WAIT_S)["content"]["matches"]
        assert shared.describe()["connections"] == 1
        records = gateway.call("GET", f"/v1/audit?session={shared.id}&event=execute")["records"]
        assert [each["door"] for each in records if "code" in each][-2:] == ["http", "zeromq"]
        shared.run("print('over HTTP')")
        while "over HTTP" not in client.get_iopub_msg(timeout=WAIT_S)["content"].get("text", ""):
            pass
        assert output(client, "print(get_ipython().kernel.session.key)").count(file["key"]) == 0
    wait_for(lambda: shared.describe()["connections"] == 0)


def test_the_heartbeat_echoes(file):
    with raw_socket(file, "hb_port", zmq.REQ) as heart:
        heart.send(b"ping")
        assert heart.recv() == b"ping"


def test_forged_unsigned_and_replayed_messages_are_dropped_and_counted(gateway, shared, file):
    def frames(key, code="runs += 1"):
        signer = Signer(key=key.encode())
        return signer.serialize(signer.msg("execute_request", {"code": code, "silent": False}))

    reasons = ("bad_signature", "unsigned", "replayed", "malformed")
    before = [dropped(gateway, reason) for reason in reasons]
    shared.run("runs = 0")
    good, last = frames(file["key"]), frames(file["key"], "pass")
    altered = [*frames(file["key"], "pass")[:-1], good[-1]]
    with raw_socket(file, "shell_port", zmq.DEALER) as shell:
        for each in (good, frames("wrong"), altered, frames(""), good, [b"noise"], last):
            shell.send_multipart(each)
        sent = [json.loads(each[2])["msg_id"] for each in (good, last)]
        assert [json.loads(shell.recv_multipart()[3])["msg_id"] for _ in sent] == sent
    assert shared.value("runs") == 1
    counts = [dropped(gateway, reason) - was for reason, was in zip(reasons, before, strict=True)]
    assert counts == [2, 1, 1, 1]


def test_a_subscriber_that_reads_late_loses_no_line(file):
    with connect(file) as client:
        id = client.execute("for i in range(2000): print(str(i).rjust(10000), flush=True)")
        reply_to(client, id)
        text = ""
        while not text.endswith(" 1999\n"):
            text += client.get_iopub_msg(timeout=WAIT_S)["content"].get("text", "")
    assert text.split() == [str(i) for i in range(2000)]


def test_a_subscriber_that_never_reads_does_not_hold_the_others_up(file):
    with raw_socket(file, "iopub_port", zmq.SUB, rcvhwm=1, rcvbuf=4096, subscribe=b"") as stuck:
        assert stuck.recv_multipart()[0] == b"iopub_welcome"
        with connect(file) as client:
            text = output(client, "for i in range(600): print(str(i).rjust(20000), flush=True)")
    assert text.split() == [str(i) for i in range(600)]


def test_each_client_gets_its_own_replies(file):
    with connect(file) as one, connect(file) as two:
        ids = {one: [], two: []}
        for _ in range(100):
            for client, own in ids.items():
                own.append(client.is_complete("1"))
        for client, own in ids.items():
            reply_to(client, own[0])
            assert [parent_of(client.get_shell_msg(timeout=WAIT_S)) for _ in own[1:]] == own[1:]


def test_a_prompt_ends_when_its_client_leaves(shared, file):
    with connect(file) as client:
        client.execute("try: input()\nexcept EOFError: ended = True", allow_stdin=True)
        client.get_stdin_msg(timeout=WAIT_S)
    assert shared.value("ended") is True


def test_the_endpoints_last_as_long_as_the_session(gateway, session):
    file = session.act("connection")
    with connect(file) as client:
        output(client, "x = 42")
        for action in ("pause", "hibernate"):
            session.act(action)
            assert output(client, "print(x)") == "42\n"
        id = begin(client, "while True: pass")
        session.act("restart")
        assert reply_to(client, id)["status"] == "error"
        assert execute(client, "x")[0]["ename"] == "NameError"
    session.delete()
    wait_for(lambda: not is_listening(gateway, file), "the ports to close")


def test_each_token_has_a_key_that_ends_with_it(gateway):
    owner, colleague = gateway.tenant("zeromq-one"), gateway.tenant("zeromq-one")
    with colleague.create() as session:
        refusal(gateway.tenant("zeromq-two").post(f"{session.path}/connection"), 404)
        revoked, kept = Session(owner, session.id).act("connection"), session.act("connection")
        assert revoked["key"] != kept["key"] and is_listening(gateway, revoked)
        gateway.call("DELETE", f"/v1/tokens/{owner.token_id}", status=204)
        wait_for(lambda: not is_listening(gateway, revoked), "the ports to close")
        with connect(kept) as client:
            assert output(client, "print(1)") == "1\n"
        colleague.call("DELETE", f"{session.path}/connection", status=204)
        wait_for(lambda: not is_listening(gateway, kept), "the ports to close")
        assert session.act("connection")["key"] != kept["key"]


@pytest.mark.client
def test_jupyter_console(shared, file, tmp_path):
    (tmp_path / "kernel.json").write_text(json.dumps(file))
    shared.run("answer = 6 * 7")
    command = ["-m", "jupyter", "console", "--simple-prompt", "--existing", "./kernel.json"]
    env = clean_environment() | jupyter_environment(tmp_path)
    with pexpect.spawn(sys.executable, command, cwd=tmp_path, env=env, timeout=WAIT_S) as console:
        console.expect(r"In \[\d+\]")
        console.sendline("doubled = answer * 2; doubled * 100")
        # The console takes a stale `idle` for its cell's, so a result may show a prompt late.
        while console.expect([r"Out\[\d+\]: .*8400", r"In \[\d+\]"]):
            console.sendline("pass")
        console.expect(r"In \[\d+\]")
        console.sendeof()
        console.expect_exact("([y]/n)?")
        console.sendline("y")
        console.expect(pexpect.EOF)
    assert shared.value("doubled") == 84
