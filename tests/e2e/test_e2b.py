"""The E2B door, judged by E2B's own SDKs."""

import asyncio
import base64
import datetime
import gzip
import io
import os
import random
import re
import subprocess

import e2b
import pytest
from e2b_code_interpreter import AsyncSandbox, Sandbox
from harness import ROOT, WAIT_S, at_once, wait_for


@pytest.fixture(scope="module", autouse=True)
def tenant(gateway):
    """Points the SDKs at the gateway. Without both URLs they would call E2B's cloud."""
    client = gateway.tenant("e2b")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("E2B_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("E2B_API_URL", gateway.url)
        patch.setenv("E2B_SANDBOX_URL", gateway.url)
        patch.setenv("E2B_API_KEY", client.token)
        yield client


@pytest.fixture(scope="module")
def sandbox(tenant):
    with Sandbox.create(timeout=3600, envs={"A": "1"}) as made:
        yield made


def run(sandbox, code, **options):
    execution = sandbox.run_code(code, **options)
    assert not execution.error, execution.error.traceback
    return execution


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.datetime.now(datetime.UTC)).total_seconds()


def test_an_analysis(sandbox):
    with open(ROOT / "tests/node/sales.csv", "rb") as file:
        assert sandbox.files.write("sales.csv", file).path == "/home/user/sales.csv"
    run(sandbox, "import pandas as pd\ndf = pd.read_csv('/home/user/sales.csv')")
    run(sandbox, "df = df.drop_duplicates().dropna()\ndf.region = df.region.str.strip()")
    errors = []
    sandbox.run_code("df.amount = df.amount.astype(float)", on_error=errors.append)
    assert [error.name for error in errors] == ["ValueError"]
    assert "1,000" in errors[0].value and "\x1b" not in errors[0].traceback
    run(sandbox, "df.amount = df.amount.str.replace(',', '').astype(float)")
    (table,) = run(
        sandbox, "sums = df.groupby('region', as_index=False).amount.sum()\nsums"
    ).results
    assert table.data == {"region": ["North", "Süd"], "amount": [1120.5, 99.5]}
    assert table.is_main_result and "<table" in table.html

    code = "sums.plot.bar(x='region', title='Sales', ylabel='Sum (EUR)')\n"
    (figure,) = run(sandbox, code + "sums.to_csv('sums.csv', index=False)").results
    assert base64.b64decode(figure.png).startswith(b"\x89PNG")
    assert (figure.chart.type, figure.chart.title, figure.chart.y_unit) == ("bar", "Sales", "EUR")
    bars = [(bar.group, bar.label, bar.value) for bar in figure.chart.elements]
    assert bars == [("amount", "North", 1120.5), ("amount", "Süd", 99.5)]
    assert sandbox.files.read("sums.csv") == "region,amount\nNorth,1120.5\nSüd,99.5\n"


@pytest.mark.client
def test_the_javascript_sdk():
    done = subprocess.run(
        ["node", ROOT / "tests/node/e2b.js"], capture_output=True, text=True, timeout=WAIT_S
    )
    assert done.stdout.endswith("all passed\n"), done.stdout + done.stderr


def test_the_example_in_the_manual(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/e2b.md").read_text(), re.DOTALL)
    exec(example, {})
    assert (
        capsys.readouterr().out == "{'city': ['Oslo', 'Lima'], 'sales': [3, 5]}\nbar\n3 sales.csv\n"
    )


def test_output_and_variables(sandbox, tenant):
    out, err = [], []
    code = "import os, sys\nprint(os.environ['A'], os.environ['B'], '€\u2028', flush=True)\n"
    code += "print('warned', file=sys.stderr)\n"
    code += "display({'application/json': {'n': 2**70}, 'x/own': 'y'}, raw=True)\n'quoted'"
    execution = run(sandbox, code, envs={"B": "2"}, on_stdout=out.append, on_stderr=err.append)
    assert "".join(map(str, out)) == "1 2 €\u2028\n" and "".join(map(str, err)) == "warned\n"
    assert (execution.results[0].json, execution.results[0].extra) == ({"n": 2**70}, {"x/own": "y"})
    assert execution.text == "quoted"
    records = tenant.call("GET", f"/v1/audit?session={sandbox.sandbox_id}&event=execute")["records"]
    assert {each.get("code"): each["door"] for each in records}[code] == "e2b"
    after = run(sandbox, "'B' in os.environ")
    assert (after.text, after.execution_count) == ("False", execution.execution_count + 1)

    code = "import pandas as pd\n"
    code += "pd.DataFrame({0: [1, None], 't': pd.to_datetime(['2026-01-02', None])})"
    data = run(sandbox, code).results[0].data
    assert data == {"0": [1.0, None], "t": ["2026-01-02T00:00:00", None]}
    same = tenant.call("POST", f"/v1/sessions/{sandbox.sandbox_id}/execute", {"code": "_"})
    assert set(same["outputs"][0]["data"]) == {"text/plain", "text/html"}


def test_charts(sandbox):
    code = """
import datetime, matplotlib.pyplot as plt, pandas as pd
figure, axes = plt.subplots(2, 4)
figure.suptitle('All')
a, b, c, d, e, f, g, h = axes.flat
a.plot([datetime.date(2026, 1, 1), datetime.date(2026, 1, 2)], [1, 10], label='L')
a.set(yscale='log'); a.axhline(5)
b.scatter(['p', 'q'], [3, 4])
c.pie([1, 3], labels=['small', 'large'])
d.boxplot([[1, 2, 3, 4, 100], [5, 6, 7]], tick_labels=['x', 'y'], showmeans=True)
e.barh(['u', 'v'], [7, -8])
f.imshow([[1]])
pd.Series([1, 2], pd.date_range('2026-03-01', periods=2)).plot(ax=g)
h.boxplot([1, 2, 3], orientation='horizontal', patch_artist=True)
plt.show()
"""
    chart = run(sandbox, code).results[0].chart
    assert (chart.type, chart.title) == ("superchart", "All")
    line, scatter, pie, box, bar, image, series, lying = chart.elements
    assert (line.type, line.x_scale, line.y_scale) == ("line", "datetime", "log")
    assert [(each.label, each.points[1]) for each in line.elements] == [
        ("L", ("2026-01-02T00:00:00+00:00", 10))
    ]
    assert (scatter.type, scatter.elements[0].points) == ("scatter", [("p", 3), ("q", 4)])
    assert [(each.label, each.angle) for each in pie.elements] == [("small", 90), ("large", 270)]
    assert [tuple(vars(each).values()) for each in box.elements + lying.elements] == [
        ("x", 1, 2, 3, 4, 4, [100]),
        ("y", 5, 5.5, 6, 6.5, 7, []),
        ("1", 1, 1.5, 2, 2.5, 3, []),
    ]
    assert [(each.label, each.value) for each in bar.elements] == [("u", 7), ("v", -8)]
    assert image.type == "unknown"
    assert series.elements[0].points[1] == ("2026-03-02T00:00:00", 2)


def test_contexts(sandbox):
    sandbox.files.make_dir("project")
    first = sandbox.create_code_context(cwd="/home/user/project")
    second = sandbox.create_code_context(language="python")
    run(sandbox, "import os; x = 'default'")
    run(sandbox, "import os, pickle\nx = 'first'\nclass Own: pass", context=first)
    assert sandbox.run_code("x", context=second).error.name == "NameError"
    code = "print(x, os.getcwd(), type(pickle.loads(pickle.dumps(Own()))) is Own)"
    assert (
        "".join(run(sandbox, code, context=first).logs.stdout) == "first /workspace/project True\n"
    )
    assert run(sandbox, "x + os.getcwd()").text == "default/workspace"
    assert [each.id for each in sandbox.list_code_contexts()] == ["default", first.id, second.id]

    sandbox.restart_code_context(first)
    assert sandbox.run_code("x", context=first).error.name == "NameError"
    sandbox.remove_code_context(second)
    with pytest.raises(e2b.NotFoundException):
        sandbox.run_code("1", context=second)
    nowhere = sandbox.create_code_context(cwd="/home/user/none")
    assert sandbox.run_code("1", context=nowhere).error.name == "FileNotFoundError"
    assert run(sandbox, "x").text == "default"


def test_a_timeout_interrupts_the_cell(sandbox):
    run(sandbox, "kept = 5")
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("while True: pass", timeout=0.3)
    assert run(sandbox, "kept").text == "5"


def test_an_error_that_does_not_fail_the_cell_is_in_stderr(sandbox):
    run(sandbox, "class Odd:\n    def _repr_html_(self): raise KeyError('colour')")
    assert run(sandbox, "display(Odd())").logs.stderr == ["KeyError: 'colour'\n"]
    failed = sandbox.run_code("Odd()")
    assert (failed.error.name, failed.logs.stderr) == ("KeyError", [])


def test_files(sandbox):
    files, large, odd = sandbox.files, random.randbytes(5_000_000), 'dir/a "b" + \\ü&.txt'
    written = files.write_files(
        [{"path": odd, "data": "text"}, {"path": "~/dir/sub/large", "data": large}]
        + [{"path": "/home/user/dir/empty", "data": ""}]
    )
    assert [each.name for each in written] == [odd[4:], "large", "empty"]
    assert (files.read(odd), files.read("dir/empty")) == ("text", "")
    assert files.read("dir/sub/large", format="bytes") == large
    for data, options in [(io.BytesIO(large), {}), (iter([large]), {}), (large, {"gzip": True})]:
        files.remove("dir/sub/large")
        files.write("dir/sub/large", data, **options)
        assert b"".join(files.read("dir/sub/large", format="stream")) == large
    files.write("dir/zeros", bytes(20_000_000), gzip=True)
    assert files.get_info("dir/zeros").size == 20_000_000

    assert (files.make_dir("dir/x/y"), files.make_dir("dir/x/y")) == (True, False)
    with pytest.raises(e2b.InvalidArgumentException, match="no folder"):
        files.make_dir(odd)
    moved = files.rename("dir/sub/large", "dir/x/y/z")
    assert (moved.path, moved.type, moved.permissions) == (
        "/home/user/dir/x/y/z",
        e2b.FileType.FILE,
        "-rw-r--r--",
    )
    assert [len(files.list("dir", depth=depth)) for depth in (1, 2, 3, 4)] == [5, 6, 7, 7]
    sandbox.commands.run("ln -s x dir/link")
    link = files.get_info("dir/link")
    assert (link.type, link.symlink_target) == (e2b.FileType.SYMLINK, "x")
    files.remove("dir")
    files.remove("dir")
    assert not files.exists("dir")
    with pytest.raises(e2b.FileNotFoundException):
        files.read("dir")
    with pytest.raises(e2b.SandboxException, match="leads out of the workspace"):
        files.write("/elsewhere/file", "x")


def test_signed_urls_and_broken_bodies(gateway, sandbox):
    http = gateway.client(None).http
    upload, download = sandbox.upload_url("signed"), sandbox.download_url("signed", None, 600)
    assert upload.startswith(gateway.url) and download.startswith(gateway.url)
    assert http.post(upload, files={"note": (None, "n"), "file": ("other", b"whole")}).ok
    form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n' + b"x" * 99
    for headers, body in [
        ({"Content-Type": "multipart/form-data; boundary=b"}, form),
        ({"Content-Type": "multipart/form-data"}, form),
        ({"Content-Encoding": "gzip"}, gzip.compress(b"part")[:-3]),
        ({"Content-Encoding": "gzip"}, b"no gzip"),
    ]:
        assert http.post(upload, headers=headers, data=body).status_code == 400
    assert http.get(download).content == b"whole"
    for url in [
        upload,
        download.replace("=signed", "=x"),
        sandbox.download_url("signed", None, -9),
    ]:
        assert http.get(url).status_code == 401


def test_commands(sandbox):
    commands, chunks = sandbox.commands, []
    result = commands.run("echo $A$B; pwd", envs={"B": "2"}, cwd="/tmp", on_stdout=chunks.append)
    assert result.stdout == "".join(chunks) == "12\n/tmp\n"
    with pytest.raises(e2b.CommandExitException) as failure:
        commands.run("cat; echo no >&2; exit 4")
    assert (failure.value.exit_code, failure.value.stderr) == (4, "no\n")
    assert len(commands.run("head -c 20000000 /dev/zero").stdout) == 20_000_000

    first = commands.run("cat", background=True, stdin=True)
    first.disconnect()
    assert [(each.pid, each.args[-1]) for each in commands.list()] == [(first.pid, "cat")]
    again = commands.connect(first.pid)
    commands.send_stdin(first.pid, "ü" * 100_000)
    commands.close_stdin(first.pid)
    assert again.wait().stdout == "ü" * 100_000

    sleeper = commands.run("sleep 600", background=True)
    assert sleeper.kill()
    with pytest.raises(e2b.CommandExitException):
        sleeper.wait()
    assert not sleeper.kill()
    with pytest.raises(e2b.TimeoutException):
        commands.run("sleep 600", timeout=0.3)
    wait_for(lambda: not commands.list(), "the command to be killed")


def test_what_is_not_supported_says_so_by_name(sandbox):
    for attempt, name in [
        (lambda: sandbox.files.watch_dir("."), "watching directories"),
        (lambda: sandbox.pty.create(e2b.PtySize(rows=24, cols=80)), "PTYs"),
        (lambda: sandbox.commands.run("id", user="root"), "a user other than"),
        (lambda: sandbox.files.read("x", user="root"), "a user other than"),
        (lambda: sandbox.commands.stream_input(1, ["x"]), "stream_input"),
        (lambda: sandbox.run_code("1", language="java"), "the language"),
        (lambda: sandbox.update_network({"allow_out": []}), "updating the network"),
        (lambda: sandbox.pause(keep_memory=False), "pausing or resuming without memory"),
        (lambda: Sandbox.create(lifecycle={"on_timeout": "pause"}), "autoPause"),
        (lambda: Sandbox.create(network={"deny_out": ["example.test"]}), "denyOut"),
        (lambda: e2b.Volume.list(), "volumes"),
    ]:
        with pytest.raises(Exception, match=f"cellgate does not support {name}"):
            attempt()


def test_the_life_of_a_sandbox(tenant):
    metadata = {"a key": "a&b=c ü+%20"}
    with Sandbox.create(metadata=metadata, memory_mb=700, idempotency_key="once") as sandbox:
        assert Sandbox.create(idempotency_key="once").sandbox_id == sandbox.sandbox_id
        info = sandbox.get_info()
        assert (info.state, info.metadata, info.memory_mb) == ("running", metadata, 700)
        assert 150 < seconds_left(sandbox) <= 300
        sandbox.set_timeout(2000)
        Sandbox.connect(sandbox.sandbox_id, timeout=10)
        assert 1800 < seconds_left(sandbox) <= 2000
        assert sandbox.get_metrics()[0].mem_used > 0
        context = sandbox.create_code_context()
        run(sandbox, "x = 1", context=context)
        run(sandbox, "x = 2")

        (copy,) = sandbox.fork(timeout=600)
        assert run(copy, "x", context=context).text == "1" and seconds_left(copy) <= 600
        query = e2b.SandboxQuery(started_after=info.started_at)
        pages = Sandbox.list(query, limit=1)
        assert [pages.next_items()[0].sandbox_id for _ in "12"] == [
            copy.sandbox_id,
            sandbox.sandbox_id,
        ]
        assert not pages.has_next
        copy.set_timeout(0)
        wait_for(lambda: not copy.is_running(), "the copy to expire")
        assert not copy.kill()
        for attempt in [lambda: copy.commands.run("true"), lambda: copy.files.exists("x")]:
            with pytest.raises(e2b.exceptions.SandboxNotRunningException):
                attempt()

        assert (sandbox.pause(), sandbox.pause(), sandbox.is_running()) == (True, False, False)
        session = tenant.call("GET", f"/v1/sessions/{sandbox.sandbox_id}")
        assert (session["state"], session["expires_at"]) == ("hibernated", None)
        query = e2b.SandboxQuery(metadata=metadata, state=[e2b.SandboxState.PAUSED])
        assert [each.sandbox_id for each in Sandbox.list(query).next_items()] == [
            sandbox.sandbox_id
        ]
        assert not Sandbox.list(e2b.SandboxQuery(metadata={"a key": "a"})).next_items()
        assert run(Sandbox.connect(sandbox.sandbox_id), "x").text == "2"
        assert seconds_left(sandbox) <= 300

        cat = sandbox.commands.run("cat", background=True, stdin=True)
        assert sandbox.pause() and sandbox.connect().is_running()
        cat.send_stdin("alive")
        cat.close_stdin()
        assert cat.wait().stdout == "alive"

        snapshot = sandbox.create_snapshot("mine")
        assert sandbox.list_snapshots().next_items() == [snapshot]
        with Sandbox.create(snapshot.snapshot_id) as restored:
            assert run(restored, "x").text == "2"
            assert restored.run_code("import os; os._exit(3)").error.value
            assert restored.run_code("x").error.name == "NameError"
        assert Sandbox.delete_snapshot(snapshot.snapshot_id)


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_killing_what_a_page_lists_skips_nothing(tenant, order):
    metadata = {"batch": order}
    made = [Sandbox.create(metadata=metadata).sandbox_id for _ in range(3)]
    pages, killed = Sandbox.list(e2b.SandboxQuery(metadata=metadata), limit=1, order=order), []
    while pages.has_next:
        killed += [each.sandbox_id for each in pages.next_items() if Sandbox.kill(each.sandbox_id)]
    assert killed == (made if order == "asc" else made[::-1])


def test_the_async_sdk_joins_a_session_made_elsewhere(tenant):
    async def use(id):
        sandbox = await AsyncSandbox.connect(id)
        await sandbox.files.write("note", "text")
        result = await sandbox.commands.run("cat note")
        return result.stdout, (await sandbox.run_code("shared")).text

    with tenant.create() as session:
        session.run("shared = 42")
        assert asyncio.run(use(session.id)) == ("text", "42")
        assert session.describe()["expires_at"] is None


def test_a_sandbox_token_opens_one_sandbox_and_dies_with_its_key(gateway, sandbox):
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.list(api_key="wrong").next_items()
    other = gateway.tenant("e2b-other")
    assert not Sandbox.list(api_key=other.token).next_items()
    with pytest.raises(e2b.NotFoundException):
        Sandbox.connect(sandbox.sandbox_id, api_key=other.token)

    def health(id, **headers):
        return gateway.client(None).get("/health", headers={"E2b-Sandbox-Id": id} | headers)

    with other.create() as session:
        theirs = Sandbox.connect(session.id, api_key=other.token)
        token = {"X-Access-Token": theirs.traffic_access_token}
        assert health(session.id, **token).status_code == 204
        assert health(sandbox.sandbox_id, **token).status_code == 502
        assert health(sandbox.sandbox_id, **other.headers).status_code == 502
        assert health(session.id).status_code == 401
        assert gateway.client(theirs.traffic_access_token).get(session.path).status_code == 401

    spare = gateway.tenant("e2b")
    joined = Sandbox.connect(sandbox.sandbox_id, api_key=spare.token)
    assert joined.is_running()
    gateway.call("DELETE", f"/v1/tokens/{spare.token_id}", status=204)
    with pytest.raises(e2b.AuthenticationException):
        joined.files.exists(".")
    assert sandbox.is_running()


def test_a_sandbox_outlives_a_gateway_that_stops_with_work_in_flight(start_gateway):
    own = start_gateway()
    sandbox = Sandbox.create(api_url=own.url, sandbox_url=own.url, api_key=own.token)
    context = sandbox.create_code_context()
    run(sandbox, "x = 7; open('large', 'w').truncate(1 << 30)", context=context)
    sleeper = sandbox.commands.run("sleep 600", background=True)
    with sandbox.files.read("large", format="stream") as download:
        next(download)
        own.flags += ["--listen", own.url.removeprefix("http://")]
        own.restart()
    with pytest.raises(e2b.SandboxException):
        sleeper.wait()
    assert run(sandbox, "x", context=context).text == "7"
    assert not sandbox.commands.list()


def test_no_address_of_a_sandbox_is_in_e2bs_cloud(sandbox, monkeypatch):
    """Older SDKs ignore E2B_SANDBOX_URL, and send code to these hosts. They are only read here."""
    (copy,) = sandbox.fork()
    with copy:
        for each in (sandbox, Sandbox.connect(sandbox.sandbox_id), copy):
            assert each.get_host(49999) == f"49999-{each.sandbox_id}.localhost"
    monkeypatch.delenv("E2B_SANDBOX_URL")
    url = e2b.ConnectionConfig().get_sandbox_url(sandbox.sandbox_id, sandbox.sandbox_domain)
    assert url == f"https://49983-{sandbox.sandbox_id}.localhost"


def test_generated_tokens_have_the_form_that_the_sdks_demand(start_gateway):
    gateway = start_gateway(env={"CELLGATE_TOKEN": ""})
    file = gateway.state_dir / "gateway/token"
    gateway.token = file.read_text().strip()
    for token in (gateway.token, gateway.tenant("keys").token):
        assert re.fullmatch("e2b_[0-9a-f]{64}", token)
    gateway.stop()
    gateway.token = "cg_" + "5a" * 32  # As version 0.1 made them.
    file.write_text(gateway.token + "\n")
    assert gateway.start().get("/v2/sandboxes").json() == []


def test_a_retried_create_waits_for_the_first(start_gateway):
    gateway = start_gateway()  # Without a pool, a sandbox takes a while.
    red, blue = gateway.tenant("red"), gateway.tenant("blue")

    def create(client, key="once", **body):
        headers = {"Idempotency-Key": key}
        return client.post("/sandboxes", json={"templateID": "base"} | body, headers=headers)

    answers = at_once(create, [red, red, red, blue])
    assert [answer.status_code for answer in answers] == [201] * 4
    (ours,), (theirs,) = red.sessions(), blue.sessions()
    assert [answer.json()["sandboxID"] for answer in answers] == [ours.id] * 3 + [theirs.id]
    failed = at_once(lambda _: create(red, "twice", templateID="none").ok, range(2))
    assert failed == [False, False] and create(red, "twice").status_code == 201
    assert create(red, "k" * 257).status_code == 400
