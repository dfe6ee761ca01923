"""The MCP door and `cellgate mcp`: through the official SDK, and message by message."""

import base64
import contextlib
import json
import signal
import subprocess
import sys
import uuid

import pytest
import websocket
from anyio.from_thread import start_blocking_portal
from harness import CELLGATE, WAIT_S, Session, at_once, clean_environment, wait_for
from snippets import blocks, with_program

STATELESS = "2026-07-28"
SALES = "city,sales\r\nZürich,10\r\nLima,n/a?\r\n Zürich ,5\r\nLima,7\r\nLima,7\r\n"
# It tells the test that it runs, through a file.
ENDLESS = "import time\nopen('running', 'w').close()\nwhile True: time.sleep(0.01)"


class Agent:
    """The SDK's client, without the awaits."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def begin(self, tool, progress=None, **arguments):
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments, WAIT_S, progress)

    def call(self, tool, **arguments):
        return self.begin(tool, **arguments).result()

    def text(self, tool, failing=False, **arguments):
        result = self.call(tool, **arguments)
        assert result.is_error == failing, result.content[0].text
        return result.content[0].text

    def run(self, code, **options):
        return self.text("run_code", code=code, **options)

    def session(self, gateway):
        return Session(gateway, self.call("list_files").meta["cellgate/session"])


@contextlib.contextmanager
def connect(server, **options):
    import mcp

    with start_blocking_portal() as portal:
        with portal.wrap_async_context_manager(mcp.Client(server, **options)) as client:
            yield Agent(portal, client)


def over_http(gateway, query="", **options):
    from mcp.client.oauth import BearerAuth

    return connect(f"{gateway.url}/mcp{query}", auth=BearerAuth(gateway.token), **options)


def over_stdio(environment, *flags, command=str(CELLGATE), **options):
    from mcp import StdioServerParameters

    server = StdioServerParameters(command=command, args=["mcp", *flags], env=environment)
    return connect(server, **options)


def message(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def call_message(tool, id=1, **arguments):
    return message("tools/call", id, name=tool, arguments=arguments)


class Wire:
    """A client that shows the HTTP."""

    def __init__(self, client, query="", greet=True):
        self.client, self.path, self.headers = client, f"/mcp{query}", {}
        if greet:
            answer = self.post(message("initialize", protocolVersion="2025-06-18"))
            assert answer.json()["result"]["protocolVersion"] == "2025-06-18"
            self.headers["Mcp-Session-Id"] = answer.headers["Mcp-Session-Id"]

    def post(self, body, headers=None, **options):
        data = body if isinstance(body, bytes) else json.dumps(body)
        headers = self.headers | (headers or {})
        return self.client.post(self.path, data=data, headers=headers, **options)

    def stream(self, body):
        return self.post(body, {"Accept": "application/json, text/event-stream"}, stream=True)

    def call(self, tool, **arguments):
        answer = self.post(call_message(tool, **arguments))
        assert answer.status_code == 200, answer.text
        return answer.json()["result"]

    def text(self, tool, failing=False, **arguments):
        result = self.call(tool, **arguments)
        assert result["isError"] == failing, result["content"][0]["text"]
        return result["content"][0]["text"]

    run = Agent.run

    def session(self):
        return Session(self.client, self.call("list_files")["_meta"]["cellgate/session"])

    def end(self):
        return self.client.delete(self.path, headers=self.headers)


def is_gone(session):
    return session.client.get(session.path).status_code == 404


def wait_until_running(session):
    wait_for(lambda: session.client.get(f"{session.path}/files/running").ok, "the code to run")
    session.client.delete(f"{session.path}/files/running")


@pytest.fixture(scope="module")
def wire(gateway):
    made = Wire(gateway)
    yield made
    assert made.end().status_code == 204


def analyse(agent):
    assert "Wrote" in agent.text("write_file", path="data/sales.csv", content=SALES)
    assert agent.run("import pandas as pd\ndf = pd.read_csv('data/sales.csv')\nlen(df)") == "5\n"
    agent.run("df['city'] = df.city.str.strip()\ndf = df.drop_duplicates()")
    error = agent.run("df.sales.astype(int)", failing=True)
    assert "ValueError" in error and "n/a?" in error and "\x1b" not in error
    agent.run("df['sales'] = pd.to_numeric(df.sales, errors='coerce')\ndf = df.dropna()")
    code = "totals = df.groupby('city').sales.sum()\ntotals.to_csv('out.csv')\ntotals.plot.bar();"
    text, chart = agent.call("run_code", code=code).content
    assert (text.text, chart.mime_type) == ("[Image 1]\n", "image/png")
    assert base64.b64decode(chart.data).startswith(b"\x89PNG")
    expected = "city,sales\nLima,7.0\nZürich,15.0\n"
    assert agent.text("read_file", path="out.csv") == expected
    download = agent.call("read_file", path="/workspace/out.csv", encoding="base64").content[1]
    assert base64.b64decode(download.resource.blob) == expected.encode()
    assert agent.text("run_command", command="wc -l < out.csv") == "3\n[Exit code 0]\n"


@pytest.mark.client
@pytest.mark.parametrize(
    "transport, mode, revision",
    [
        ("http", "auto", "2025-11-25"),
        ("named", "auto", STATELESS),
        ("stdio", "auto", STATELESS),
        ("stdio", "legacy", "2025-11-25"),
    ],
)
def test_the_sdk_runs_an_analysis_and_cancels_a_cell(gateway, transport, mode, revision):
    query = f"?name={uuid.uuid4()}" if transport == "named" else ""
    with (
        over_stdio(gateway.environment, mode=mode)
        if transport == "stdio"
        else over_http(gateway, query, mode=mode)
    ) as agent:
        assert agent.client.protocol_version == revision
        tools = {tool.name: tool for tool in agent.portal.call(agent.client.list_tools).tools}
        assert len(tools) == 8 and tools["run_code"].description.endswith("language is python.")
        analyse(agent)
        session = agent.session(gateway)
        endless = agent.begin("run_code", code=ENDLESS, timeout=10 * WAIT_S)
        wait_until_running(session)
        endless.cancel()
        assert agent.run("int(totals.sum())") == "22\n"
    if query:
        assert not is_gone(session) and gateway.delete(f"/mcp{query}").status_code == 204
    wait_for(lambda: is_gone(session), "the session to be deleted")


@pytest.mark.client
def test_a_long_call_reports_progress(gateway, session):
    async def release(*_):
        session.upload("go", b"")

    with over_http(gateway, f"?session={session.id}") as agent:
        code = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)"
        assert not agent.begin("run_code", release, code=code).result().is_error


def run_over_websocket(socket, code):
    id = str(uuid.uuid4())
    header = dict(msg_id=id, msg_type="execute_request", session="s", username="", version="5.3")
    content = {"code": code, "silent": False}
    request = dict(header=header, parent_header={}, metadata={}, content=content, channel="shell")
    socket.send(json.dumps(request))
    while True:
        answer = json.loads(socket.recv())
        if answer["parent_header"].get("msg_id") == id and answer["channel"] == "shell":
            assert answer["content"]["status"] == "ok"
        if answer["parent_header"].get("msg_id") == id and answer["msg_type"] == "execute_result":
            return answer["content"]["data"]["text/plain"]


@pytest.mark.client
def test_mcp_http_and_a_websocket_share_one_session_at_once(gateway):
    with over_http(gateway) as agent:
        agent.run("seen = []")
        session = agent.session(gateway)
        url = f"ws{gateway.url[4:]}/api/kernels/{session.id}/channels"
        socket = websocket.create_connection(url, WAIT_S, header=gateway.headers)
        doors = {
            "mcp": lambda code: agent.run(code).strip(),
            "http": lambda code: session.run(code)["result"],
            "jupyter": lambda code: run_over_websocket(socket, code),
        }
        at_once(lambda door: [doors[door](f"seen.append('{door}'); 0") for _ in range(10)], doors)
        for run in doors.values():
            assert (
                run("[seen.count(door) for door in ('mcp', 'http', 'jupyter')]") == "[10, 10, 10]"
            )
        socket.close()


@pytest.mark.client
def test_the_snippets_for_agents(gateway, tmp_path):
    snippets = list(zip(blocks("agents.md", "python"), blocks("agents.md", "text"), strict=True))
    assert len(snippets) == 2
    for code, output in snippets:
        options = dict(env=gateway.environment, cwd=tmp_path, text=True, timeout=WAIT_S)
        assert (
            subprocess.check_output([sys.executable, "-c", code], **options).strip() == output[:-1]
        )
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.client
def test_the_host_settings_in_the_manual(gateway, tmp_path):
    from mcp.client.oauth import BearerAuth

    local, remote = (
        json.loads(text)["mcpServers"]["cellgate"] for text in blocks("agents.md", "json")
    )
    url = remote["url"].replace("http://127.0.0.1:8888", gateway.url)
    assert url.startswith(gateway.url) and remote["headers"] == {"Authorization": "Bearer TOKEN"}
    with connect(url, auth=BearerAuth(gateway.token)) as agent:
        assert agent.run("6 * 7") == "42\n"

    # With no URL, `cellgate mcp` looks for no gateway.
    environment = with_program(clean_environment()) | {"TMPDIR": str(tmp_path)}
    assert local["args"] == ["mcp"]
    with over_stdio(environment, command=local["command"]) as agent:
        agent.run("x = 6")
        assert agent.run("x * 7") == "42\n"
        assert list(tmp_path.iterdir())
    wait_for(lambda: not list(tmp_path.iterdir()), "the embedded gateway to go")


def test_long_output_is_trimmed_and_keeps_the_error(wire):
    text = wire.run("for i in range(100000): print(i)\nraise KeyError('last')", failing=True)
    assert len(text) < 22000 and text.startswith("0\n1\n") and "\n99999\n" in text
    assert "bytes omitted" in text and "was trimmed" in text and "KeyError: 'last'" in text


def test_streams_markup_and_silence(wire):
    code = """import sys
from IPython.display import Markdown
print('out', flush=True); print('err', file=sys.stderr, flush=True); Markdown('# Title')"""
    assert wire.run(code) == "out\n[stderr]\nerr\n[output]\n# Title\n"
    assert wire.run("pass") == "[No output.]\n"
    assert wire.run("print('a\\0b\\udcff')") == "a\0b\ufffd\n"


def test_the_model_is_told_of_a_timeout_and_of_lost_variables(wire):
    wire.run("kept = 1")
    assert "Stopped after 0.2 s" in wire.run("while True: pass", timeout=0.2, failing=True)
    assert wire.run("kept") == "1\n"
    assert "variables and imports are gone" in wire.run("import os; os._exit(3)", failing=True)
    assert "NameError" in wire.run("kept", failing=True)


def test_commands(wire):
    text = wire.text("run_command", command="pwd; echo no >&2; exit 3", failing=True)
    assert text == "/workspace\n[stderr]\nno\n[Exit code 3]\n"
    assert "Stopped after" in wire.text("run_command", True, command="sleep 600", timeout=0.1)


def test_files_come_in_pages(wire):
    whole = "".join(f"línea {i}\n" for i in range(4000))
    wire.text("write_file", path="pages/long.txt", content=whole)
    read, offset = "", 0
    while True:
        page = wire.text("read_file", path="pages/long.txt", offset=offset)
        text, more, rest = page.partition("[")
        read += text
        if not more:
            break
        offset = int(rest.split()[-1].rstrip(".]"))
    assert offset and read == whole

    wire.run("for i in range(250): open(f'pages/{i:03}', 'w').close()")
    first = wire.text("list_files", path="pages").splitlines()
    assert first[199:] == ["199\t0 bytes", '[There are more. Pass the last name as "after".]']
    last = wire.text("list_files", path="pages", after="249")
    assert last == f"long.txt\t{len(whole.encode())} bytes\n"


def test_files_that_are_not_text(wire):
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1").decode()
    wire.text("write_file", path="dot", content=png, encoding="base64")
    image = {"type": "image", "mimeType": "image/png", "data": png}
    assert wire.call("read_file", path="dot")["content"][1] == image
    wire.text("write_file", path="raw", content="AAEC", encoding="base64")
    assert "not UTF-8 text" in wire.text("read_file", True, path="raw")
    for path in ("missing", "../etc/passwd", "/etc/passwd", ""):
        assert "root:" not in wire.text("read_file", True, path=path)


def test_snapshot_rollback_and_reset(gateway):
    wire = Wire(gateway)
    session = wire.session()

    def snapshots():
        listed = gateway.call("GET", "/v1/snapshots")["snapshots"]
        return [each for each in listed if each["session"] == session.id]

    assert "No snapshot" in wire.text("rollback", True)
    for name, value in (("first", 0), ("first", 1), (None, 2)):
        wire.run(f"x = {value}; open('x', 'w').write('{value}')")
        wire.text("snapshot", name=name)
    assert len(snapshots()) == 2
    assert '"first", "checkpoint"' in wire.text("rollback", True, name="other")
    for name, value in (("first", 1), (None, 2)):
        wire.text("rollback", name=name)
        assert wire.run("print(x, open('x').read())") == f"{value} {value}\n"
    wire.text("reset")
    assert wire.run("'x' in dir(), open('x').read()") == "(False, '2')\n"
    assert wire.end().status_code == 204
    assert is_gone(session) and not snapshots()
    assert wire.post(message("ping")).status_code == 404


def test_one_session_is_made_and_only_when_needed(gateway):
    tenant = gateway.tenant("mcp-lazy")
    wire = Wire(tenant)
    assert wire.post(message("tools/list")).json()["result"]["tools"]
    assert '"code"' in wire.text("run_code", True) and not tenant.sessions()
    at_once(lambda i: wire.run(f"v{i} = 1"), range(6))
    (session,) = tenant.sessions()
    assert wire.run("v0 + v1 + v2 + v3 + v4 + v5") == "6\n"
    assert session.describe()["idle_timeout"] == 86400
    session.delete()
    assert wire.run("'v0' in dir()").endswith("without its variables and files.]\nFalse\n")
    wire.end()
    assert not tenant.sessions()


def test_tenants_share_neither_conversations_nor_names(gateway):
    owner, other = gateway.tenant("mcp-owner"), gateway.tenant("mcp-other")
    wire, named = Wire(owner), Wire(owner, "?name=shared&idle_timeout=500")
    named.run("secret = 1")
    session = named.session()
    assert session.describe()["idle_timeout"] == 500
    wire.client = other
    assert wire.post(call_message("list_files")).status_code == wire.end().status_code == 404
    attached = Wire(other, f"?session={session.id}", greet=False)
    assert attached.post(call_message("list_files")).status_code == 404
    for stranger in (other, gateway):
        assert stranger.delete("/mcp?name=shared").status_code == 404
    assert named.end().status_code == 204
    assert Wire(owner, "?name=shared").run("secret") == "1\n"
    audit = gateway.get("/v1/audit", params={"session": session.id}).text
    assert '"door":"mcp"' in audit.replace(" ", "")
    assert owner.delete("/mcp?name=shared").status_code == 204 and is_gone(session)


def test_a_conversation_outlives_the_gateway(start_gateway):
    gateway = start_gateway()
    wire = Wire(gateway)
    wire.run("x = 42")
    session = wire.session()
    with wire.stream(call_message("run_command", command="touch running; sleep 600", timeout=600)):
        wait_until_running(session)
        gateway.restart()
    assert wire.run("x") == "42\n"


def test_a_cancellation_reaches_only_the_call_that_it_names(gateway, session):
    one, two = (Wire(gateway, f"?session={session.id}") for _ in range(2))
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
    command = "echo $$ > pid; touch running; exec sleep 600"
    stream = one.stream(call_message("run_command", 7, command=command, timeout=600))
    wait_until_running(session)
    assert two.post(cancel).status_code == 202
    two.text("run_command", command="kill -0 $(cat pid)")
    assert one.post(cancel).status_code == 202
    assert "data:" not in stream.text
    wait_for(lambda: two.call("run_command", command="kill -0 $(cat pid)")["isError"], "the kill")


def test_after_a_handshake_a_lost_connection_cancels_nothing(wire):
    session = wire.session()
    code = """import os, time
open('running', 'w').close()
while not os.path.exists('go'): time.sleep(0.01)
finished = True"""
    with wire.stream(call_message("run_code", code=code)):
        wait_until_running(session)
    session.upload("go", b"")
    assert wire.run("finished") == "True\n"


@pytest.mark.parametrize(
    "body, status, code",
    [
        (b"", 400, -32700),
        (b'{"jsonrpc":', 400, -32700),
        ([message("ping")], 400, -32600),
        ({"id": 1, "method": "ping"}, 400, -32600),
        (message("ping", id=None), 400, -32600),
        (message("ping") | {"params": [1]}, 400, -32602),
        (message("prompts/list"), 200, -32601),
        (call_message("format_disk"), 200, -32602),
        (
            message("ping", _meta={"io.modelcontextprotocol/protocolVersion": STATELESS}),
            400,
            -32020,
        ),
    ],
)
def test_a_bad_message_gets_its_error(wire, body, status, code):
    answer = wire.post(body)
    assert (answer.status_code, answer.json()["error"]["code"]) == (status, code)


def test_bad_arguments_are_explained_to_the_model(wire):
    assert "It takes code, timeout" in wire.text("run_code", True, script="1")
    assert '"timeout" must be' in wire.text("run_code", True, code="1", timeout=-1)
    assert "base64" in wire.text("write_file", True, path="a", content="*", encoding="base64")
    assert "NUL" in wire.text("read_file", True, path="a\0b")


def test_bad_requests(gateway, wire):
    ping, hello = message("ping"), message("initialize")
    assert wire.post(message("ping", id=2**70)).json()["id"] == 2**70
    assert wire.post(hello).json()["result"]["protocolVersion"] == "2025-11-25"
    assert wire.post(ping, {"Origin": "http://elsewhere.invalid"}).status_code == 403
    assert wire.post(ping, {"Mcp-Session-Id": str(uuid.uuid4())}).status_code == 404
    assert wire.post(ping, {"MCP-Protocol-Version": "1"}).json()["error"]["code"] == -32022
    assert gateway.client(None).post("/mcp", json=hello).status_code == 401
    assert gateway.get("/mcp").status_code == 405
    assert gateway.post("/mcp", json=ping).status_code == 400
    for query in ("nmae=a", "name=a/b", "name=", "template=none", "session=a&name=b"):
        assert gateway.post(f"/mcp?{query}", json=hello).status_code == 400, query

    stateless = message("tools/list", _meta={"io.modelcontextprotocol/protocolVersion": STATELESS})
    headers = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": "tools/list"}
    error = gateway.post("/mcp", json=stateless, headers=headers).json()["error"]
    assert "?name=" in error["message"] and STATELESS not in error["data"]["supported"]


def test_stdio_runs_piped_calls_in_order_and_survives_bad_lines(gateway):
    lines = [
        json.dumps(call_message("run_command", 1, command="sleep 0.2; echo 42 > n")) + "\r",
        "",
        "not json",
        json.dumps(call_message("run_code", "cancelled", code="open('n', 'w').write('0')")),
        '{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"cancelled"}}',
        json.dumps(call_message("read_file", 2, path="n")),
    ]
    done = gateway.cli("mcp", input="\n".join(lines))
    assert (done.returncode, done.stderr) == (0, "")
    refused, first, second = map(json.loads, done.stdout.splitlines())
    assert (refused["error"]["code"], first["id"], second["id"]) == (-32700, 1, 2)
    assert second["result"]["content"][0]["text"] == "42\n"
    assert is_gone(Session(gateway, second["result"]["_meta"]["cellgate/session"]))


def test_stdio_answers_during_a_call_and_tidies_up_on_a_signal(gateway):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with subprocess.Popen([CELLGATE, "mcp"], env=gateway.environment, **pipes) as bridge:

        def send(body):
            print(json.dumps(body), file=bridge.stdin, flush=True)

        send(call_message("list_files"))
        meta = json.loads(bridge.stdout.readline())["result"]["_meta"]
        session = Session(gateway, meta["cellgate/session"])
        send(call_message("run_code", 2, code=ENDLESS, timeout=10 * WAIT_S))
        wait_until_running(session)
        send(message("ping", 3))
        assert json.loads(bridge.stdout.readline()) == {"jsonrpc": "2.0", "id": 3, "result": {}}
        bridge.terminate()
        assert bridge.wait(WAIT_S) == -signal.SIGTERM
    assert is_gone(session)


def test_stdio_keeps_a_session_that_it_was_given(gateway, session):
    line = json.dumps(call_message("run_code", code="x = 5"))
    assert gateway.cli("mcp", "--session", session.id[:13], input=line).returncode == 0
    assert session.value("x") == 5
    error = json.loads(gateway.client("wrong").cli("mcp", input=line).stdout)["error"]
    assert "CELLGATE_TOKEN" in error["message"]
