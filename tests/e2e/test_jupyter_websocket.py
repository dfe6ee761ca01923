"""/api/kernels/{id}/channels."""

import json
import socket

import pytest
import websocket
from frontend import DROPPED, Socket, dropped, of_type, parent_of, printed, state_of
from harness import wait_for

both_framings = pytest.mark.parametrize("v1", [True, False], ids=["v1", "legacy"])
SMALL_WINDOW = [(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)]
# A cell goes on when the test uploads this file.
AWAIT_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nos.remove('go')\n"


@pytest.fixture(scope="module")
def shared(gateway):
    with gateway.create() as made:
        yield made


def connections(session):
    return session.describe()["connections"]


def refused(*arguments, **options):
    with pytest.raises(websocket.WebSocketBadStatusException) as failure:
        Socket(*arguments, **options)
    return failure.value.status_code


@both_framings
def test_a_cell_runs(shared, v1):
    with Socket(shared, v1) as client:
        answers = client.run("print('é\\0'); 2**64")
    assert printed(answers) == "é\0\n"
    assert of_type(answers, "execute_result")[0]["data"]["text/plain"] == str(2**64)
    assert [each["execution_state"] for each in of_type(answers, "status")] == ["busy", "idle"]
    assert of_type(answers, "execute_reply")[0]["status"] == "ok"


@both_framings
def test_content_that_parsers_refuse_passes(shared, v1):
    code = "display({'application/json': {'n': 2**64, 'a\\0': 0.1}}, raw=True); print('\\udcff')"
    with Socket(shared, v1) as client:
        answers = client.run(code + " # \udcff")
    assert of_type(answers, "display_data")[0]["data"] == {
        "application/json": {"n": 2**64, "a\0": 0.1}
    }
    assert printed(answers) == "\ufffd\n"


@both_framings
def test_comms_carry_buffers_both_ways(shared, v1):
    buffers = [bytes(range(256)) * 300, b"", b"\xff"]
    with Socket(shared, v1) as client:
        client.run(
            "import comm\n"
            "def opened(c, _): c.on_msg(lambda m: c.send({}, buffers=m['buffers'][::-1]))\n"
            "comm.get_comm_manager().register_target('mirror', opened)"
        )
        client.send("comm_open", {"comm_id": client.name, "target_name": "mirror", "data": {}})
        id = client.send("comm_msg", {"comm_id": client.name, "data": {}}, buffers=buffers)
        assert client.until("comm_msg", id)["buffers"] == buffers[::-1]


def test_other_requests_pass_and_so_do_unknown_ones(shared):
    with Socket(shared) as client:
        client.run(
            "kernel = get_ipython().kernel\n"
            "kernel.shell_handlers['future_request'] = lambda stream, ident, parent:"
            " kernel.session.send(stream, 'future_reply', parent['content'], parent, ident)"
        )
        assert client.ask("future_request", {"a": [1]}) == {"a": [1]}
        assert client.ask("kernel_info_request", channel="control")["implementation"] == "ipython"
        assert client.ask("is_complete_request", {"code": "if 1:"})["status"] == "incomplete"
        assert client.ask("inspect_request", {"code": "zip", "cursor_pos": 3})["found"]


def test_replies_and_prompts_go_to_the_asker_and_iopub_to_all(shared):
    with Socket(shared) as asker, Socket(shared, v1=False) as other:
        id = asker.submit("print(input('name? '))")
        prompt = asker.until("input_request")
        other.answer(prompt, "an intruder")
        other.ask("kernel_info_request", channel="control")
        asker.answer(prompt, "the asker")
        assert printed(asker.finish(id)) == "the asker\n"
        assert other.until("stream", id)["content"]["text"].startswith("the asker")
        shared.run("print('over HTTP')")
        assert "over HTTP" in other.until("execute_input")["content"]["code"]
        assert other.until("stream")["content"]["text"].startswith("over HTTP")
        other.run("pass")
        assert {each["channel"] for each in other.seen if parent_of(each) == id} == {"iopub"}
        assert connections(shared) == 2
    wait_for(lambda: connections(shared) == 0)


def test_a_client_keeps_its_own_stop_on_error(shared):
    with Socket(shared) as client:
        first = client.submit(AWAIT_GO + "1 / 0", stop_on_error=True)
        second = client.submit("print('ran')")
        client.ask("kernel_info_request", channel="control")
        shared.upload("go", b"")
        statuses = [of_type(client.finish(id), "execute_reply")[0] for id in (first, second)]
    assert [each["status"] for each in statuses] == ["error", "aborted"]


def test_a_thread_prints_after_its_cell(shared):
    code = f"import threading\ndef late():\n exec({AWAIT_GO!r}); print('late', flush=True)\n"
    with Socket(shared) as client:
        id = client.submit(code + "threading.Thread(target=late).start()")
        client.finish(id)
        shared.upload("go", b"")
        assert client.until("stream", id)["content"]["text"].startswith("late")


def test_a_burst_loses_no_line(shared):
    with Socket(shared) as client:
        answers = client.run("for i in range(20000): print(i, flush=True)")
    assert printed(answers).split() == [str(i) for i in range(20000)]


def test_large_messages_pass_and_long_streams_are_split(shared):
    with Socket(shared, v1=False) as client:
        id = client.send("is_complete_request", {"code": "1", "padding": "x" * (11 << 20)})
        assert client.until("is_complete_reply", id)["content"]["status"] == "complete"
        answers = client.run(
            "print('y' * 12_000_000); display({'a/b': 'z' * 12_000_000}, raw=True)"
        )
    assert printed(answers) == "y" * 12_000_000 + "\n"
    assert len(of_type(answers, "display_data")[0]["data"]["a/b"]) == 12_000_000
    assert max(each["size"] for each in answers if each["msg_type"] == "stream") < 10 << 20


def text(payload):
    return websocket.ABNF.create_frame(payload, websocket.ABNF.OPCODE_TEXT).format()


def binary(payload):
    return websocket.ABNF.create_frame(payload, websocket.ABNF.OPCODE_BINARY).format()


HEADER = {"msg_id": "1", "msg_type": "status"}
FAULTS = {
    "unmasked": (False, b"\x81\x02{}", 1002),
    "not UTF-8": (False, text(b"\xff"), 1007),
    "not JSON": (False, text("{"), 1007),
    "no header": (False, text("{}"), 1007),
    "on iopub": (False, text(json.dumps({"header": HEADER, "channel": "iopub"})), 1007),
    "legacy offsets": (False, binary(b"\xff" * 16), 1007),
    "v1 offsets": (True, binary(b"\x06" + b"\0" * 7 + b"\xff" * 64), 1007),
    "v1 as text": (True, text("{}"), 1007),
    "too large": (True, b"\x82\xff" + ((64 << 20) + 1).to_bytes(8, "big") + b"maskx", 1009),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_input_closes_that_client_alone(shared, fault):
    v1, frame, code = FAULTS[fault]
    with Socket(shared) as good, Socket(shared, v1) as bad:
        bad.raw.sock.sendall(frame)
        closed = bad.closing()
        assert closed.code == code and closed.reason
        assert printed(good.run("print(1)")) == "1\n"


def test_a_bad_handshake_is_refused(gateway, shared):
    path = f"/api/kernels/{shared.id}/channels"
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    assert "proxy" in gateway.get(path).json()["message"]
    assert gateway.get(path, headers=upgrade | {"Sec-WebSocket-Key": "short"}).status_code == 400
    assert gateway.get(path, headers=upgrade | {"Sec-WebSocket-Version": "8"}).status_code == 426
    assert refused(shared, name="x" * 256) == 400
    assert refused(shared, client=gateway.client(None)) == 401
    assert refused(shared, origin="https://elsewhere.example") == 403


def test_a_ping_is_answered(shared):
    with Socket(shared) as client:
        client.raw.ping("still there?")
        while (frame := client.raw.recv_frame()).opcode != websocket.ABNF.OPCODE_PONG:
            pass
        assert frame.data == b"still there?"


@pytest.mark.parametrize("how", ["dropped", "closed", "half dead"])
def test_what_a_client_misses_is_replayed_in_order(shared, how):
    with Socket(shared) as watcher, Socket(shared) as first:
        id = first.submit(
            f"print('before', flush=True)\n{AWAIT_GO}for i in range(300): print(i, flush=True)"
        )
        first.until("stream", id)
        if how != "half dead":
            first.raw.close() if how == "closed" else first.drop()
            wait_for(lambda: connections(shared) == 1)
            shared.upload("go", b"")
            watcher.until(lambda message: state_of(message) == "idle", id)
        with Socket(shared, v1=False, name=first.name) as second:
            if how == "half dead":
                assert first.closing().code == 1000
                shared.upload("go", b"")
            assert printed(second.finish(id)).split() == [str(i) for i in range(300)]
            assert connections(shared) == 2


def test_a_prompt_waits_for_its_client_to_return_but_not_for_one_that_left(shared):
    with Socket(shared) as first:
        id = first.submit("print(input())")
        prompt = first.until("input_request")
    with Socket(shared, name=first.name) as second:
        second.answer(prompt, "back")
        assert printed(second.finish(id)) == "back\n"
        second.submit("try: input()\nexcept EOFError: ended = True")
        second.until("input_request")
        second.raw.close()
    assert shared.value("ended") is True


def test_a_client_that_reads_nothing_delays_nobody_and_is_told_what_it_lost(gateway, shared):
    before = dropped(gateway, "slow_client")
    flood = "for i in range(110): display({'a/b': 'x' * 2**20, 'a/i': i}, raw=True)\n1 / 0"
    with Socket(shared, sockopt=SMALL_WINDOW) as slow, Socket(shared) as quick:
        id = slow.submit(flood)
        quick.until(lambda message: state_of(message) == "idle", id)
        assert len(of_type(quick.seen, "display_data")) == 110
        assert dropped(gateway, "slow_client") > before
        with Socket(shared, name=slow.name) as again:
            answers = again.finish(id)
    kept = [each["data"]["a/i"] for each in of_type(answers, "display_data")]
    assert kept == list(range(110 - len(kept), 110)) and 16 < len(kept) <= 80
    assert DROPPED in printed(answers, "stderr")
    assert of_type(answers, "error")[0]["ename"] == "ZeroDivisionError"


def test_control_traffic_leaves_a_long_cell_busy_and_can_interrupt_it(shared):
    with Socket(shared) as client:
        id = client.submit("print('begun', flush=True)\nwhile True: pass")
        client.until("stream", id)
        client.finish(client.send("kernel_info_request", channel="control"))
        assert shared.state == "busy"
        client.send("interrupt_request", channel="control")
        assert of_type(client.finish(id), "error")[0]["ename"] == "KeyboardInterrupt"


def test_a_restart_keeps_the_socket_and_fails_what_is_in_flight(gateway, session):
    with Socket(session) as client:
        running = client.submit("x = 1; print('begun', flush=True)\nwhile True: pass")
        queued = client.submit("open('replayed', 'w')")
        client.until("stream", running)
        gateway.call("POST", f"/api/kernels/{session.id}/restart")
        for id in (running, queued):
            assert of_type(client.finish(id), "execute_reply")[0]["status"] != "ok"
        id = client.submit("import os; print(input(), 'x' in dir(), os.path.exists('replayed'))")
        client.answer(client.until("input_request"), "hello")
        assert printed(client.finish(id)) == "hello False False\n"
        assert "restarting" not in map(state_of, client.seen), "frontends take it for a crash"


def test_a_kernel_that_dies_is_replaced_and_the_cause_is_told(session):
    with Socket(session) as client:
        reply = of_type(client.run("import os; os._exit(3)"), "execute_reply")[0]
        assert reply["status"] == "error" and "3" in reply["evalue"]
        assert printed(client.run("print(1)")) == "1\n"
        assert "restarting" in map(state_of, client.seen)
        for message in client.seen:
            for field in ("username", "version", "session", "msg_id", "msg_type"):
                assert isinstance(message["header"][field], str)


def test_a_socket_lasts_through_pause_and_hibernation_and_ends_with_its_session(session):
    with Socket(session) as client:
        client.run("x = 41")
        for action in ("pause", "hibernate"):
            session.act(action)
            assert printed(client.run("print(x + 1)")) == "42\n"
        assert set(map(state_of, client.seen)) == {None, "busy", "idle"}
        session.delete()
        assert client.closing().code == 1000


def test_a_subshell_runs_beside_a_busy_cell(session):
    with Socket(session) as client:
        subshell = client.ask("create_subshell_request", channel="control")["subshell_id"]
        id = client.submit("done = False; print('begun', flush=True)\nwhile not done: pass")
        client.until("stream", id)
        assert printed(client.run("print(done)", subshell_id=subshell)) == "False\n"
        assert session.state == "busy"
        client.run("done = True", subshell_id=subshell)
        assert of_type(client.finish(id), "execute_reply")[0]["status"] == "ok"


def test_the_debugger_stops_at_a_breakpoint(session):
    def debug(command, **arguments):
        request = {"type": "request", "seq": len(client.seen), "command": command}
        reply = client.ask("debug_request", request | {"arguments": arguments}, "control")
        assert reply["success"], reply
        return reply.get("body")

    code = "def f(a):\n    b = a * 2\n    return b\nprint(f(21))"
    with Socket(session) as client:
        debug("initialize", clientID="test", adapterID="python", linesStartAt1=True)
        debug("attach")
        source = {"path": debug("dumpCell", code=code)["sourcePath"]}
        debug("setBreakpoints", source=source, breakpoints=[{"line": 3}])
        debug("configurationDone")
        id = client.submit(code)
        stop = client.until(lambda message: message["content"].get("event") == "stopped")
        thread = stop["content"]["body"]["threadId"]
        frame = debug("stackTrace", threadId=thread)["stackFrames"][0]
        assert debug("evaluate", expression="b", frameId=frame["id"])["result"] == "42"
        debug("continue", threadId=thread)
        assert printed(client.finish(id)) == "42\n"


def test_a_socket_belongs_to_its_tenant_and_ends_with_its_token(gateway):
    owner, colleague = gateway.tenant("socket-one"), gateway.tenant("socket-one")
    with colleague.create() as session, Socket(session, client=owner) as revoked:
        assert refused(session, client=gateway.tenant("socket-two")) == 404
        # The same session_id under another token is another client, and gets none of its replies.
        with Socket(session, name=revoked.name) as kept:
            id = revoked.submit("print(1)")
            revoked.finish(id)
            gateway.call("DELETE", f"/v1/tokens/{owner.token_id}", status=204)
            assert printed(kept.run("print('secret')")) == "secret\n"
            assert {each["channel"] for each in kept.seen if parent_of(each) == id} == {"iopub"}
        assert revoked.closing().code == 1008
        assert "secret" not in str(revoked.seen)
        assert refused(session, client=owner) == 401
