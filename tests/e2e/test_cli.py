"""The client verbs. Each run is aimed at a gateway of the tests, or at a port that they hold."""

import contextlib
import http.server
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from harness import CELLGATE, WAIT_S, Session, clean_environment, wait_for
from snippets import blocks, with_program

ENDLESS = "import time\nprint('begun', flush=True)\nwhile True: time.sleep(0.01)"


@pytest.fixture
def closed_url():
    """A port that refuses connections, and that nobody else can take."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def no_gateway(closed_url):
    return clean_environment() | {"CELLGATE_DEFAULT_URL": closed_url}


@pytest.fixture
def cellgate(no_gateway):
    def run(*arguments, env=None, **options):
        options = dict(capture_output=True, text=True, timeout=WAIT_S) | options
        return subprocess.run([CELLGATE, *arguments], env=no_gateway | (env or {}), **options)

    return run


@pytest.fixture(scope="module")
def shared(gateway):
    with gateway.create() as made:
        yield made


def output_of(done):
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def execute(session, code, *flags, **options):
    return session.client.cli("exec", "-s", session.id, "-c", code, *flags, **options)


@contextlib.contextmanager
def start(environment, *arguments, **options):
    options = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) | options

    # A shell starts a job in the background, as the tests may be, with SIGINT ignored.
    def listen():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [CELLGATE, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, preexec_fn=listen, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def on_terminal(client, *arguments):
    ours, theirs = pty.openpty()
    with start(client.environment, *arguments, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                shown += chunk
        assert process.wait(WAIT_S) == 0, shown
    return shown.decode()


def test_the_example_in_the_manual(gateway, tmp_path):
    tenant = gateway.tenant("cli-manual")
    (script,) = blocks("cli.md", "sh")
    options = dict(env=with_program(tenant.environment), cwd=tmp_path, text=True, timeout=WAIT_S)
    assert subprocess.check_output(["bash", "-euc", script], **options).startswith("42\n")
    assert "mean,4.0" in (tmp_path / "summary.csv").read_text()
    assert (tmp_path / "plot-1.png").read_bytes().startswith(b"\x89PNG")
    assert not tenant.sessions()


def test_exec_takes_files_as_editors_save_them(shared, tmp_path):
    path, command = tmp_path / "my script.py", ["exec", "-s", shared.id]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_bytes("if True:\r\n    print('é')\r\n6 * 7".encode(encoding))
        assert output_of(shared.client.cli(*command, path)) == "é\n42\n"
    assert output_of(shared.client.cli(*command, input="print(1)")) == "1\n"
    path.write_bytes(b"print('\xe9')")
    for bad, cause in ((path, "UTF-8"), (tmp_path / "none", "No such"), (tmp_path, "directory")):
        done = shared.client.cli(*command, bad)
        assert done.returncode == 125 and cause in done.stderr


@pytest.mark.parametrize(
    "code, flags, status, said",
    [
        ("1 / 0", [], 1, "ZeroDivisionError: division by zero"),
        ("raise SystemExit(3)", [], 3, ""),
        ("import sys; sys.exit()", [], 0, ""),
        ("raise SystemExit('no data')", [], 1, "no data"),
        ("input()", [], 1, "Error"),
        ("assert input() + input() == 'a b'", ["-i", "a", "-i", " b"], 0, ""),
        ("while True: pass", ["--timeout", "0.2"], 124, "timed out"),
        # The prompt makes sure that libzmq's thread has sent the output before the process ends.
        ("import os; input(); os._exit(9)", ["-i", "go"], 137, "variables are lost"),
    ],
)
def test_the_exit_code_follows_the_cell(shared, code, flags, status, said):
    done = execute(shared, f"print('before', flush=True)\n{code}", *flags)
    assert (done.returncode, done.stdout) == (status, "before\n") and said in done.stderr


def test_exec_keeps_the_streams_apart_and_whole(shared):
    done = execute(shared, "import sys\nfor i in range(200000): print(i)\nsys.stderr.write('e');")
    assert (done.stdout, done.stderr) == ("".join(f"{i}\n" for i in range(200000)), "e")
    done = execute(shared, "print('a'); 1 / 0", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["stdout"], result["status"]) == (1, "a\n", "error")
    assert result.keys() == shared.run("1").keys()


def test_code_cannot_command_the_terminal(shared):
    code = r"print('a\x1b]0;title\x07b\x1b[2Jc\x9bd\re')"
    assert on_terminal(shared.client, "exec", "-s", shared.id, "-c", code) == "abc?d\re\r\n"
    assert "\x1b[2J" in execute(shared, code).stdout


def test_plots_overwrite_nothing(shared, tmp_path):
    (tmp_path / "plot-1.png").write_text("mine")
    code = """import matplotlib.pyplot as plt, IPython.display as show
plt.plot([1, 2]); plt.show(); show.SVG('<svg></svg>')"""
    assert execute(shared, code, "--plots", tmp_path).stderr.count("Saved") == 2
    assert execute(shared, code, "--plots", "", cwd=tmp_path).stdout.startswith("<Figure")
    saved = {path.name: path.read_bytes()[:4] for path in tmp_path.iterdir()}
    assert saved == {"plot-1.png": b"mine", "plot-2.png": b"\x89PNG", "plot-3.svg": b"<svg"}


def test_ctrl_c_interrupts_the_cell_and_keeps_the_variables(shared):
    shared.run("kept = 7")
    with start(shared.client.environment, "exec", "-s", shared.id, "-c", ENDLESS) as process:
        assert process.stdout.readline() == "begun\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(WAIT_S) == -signal.SIGINT
        assert "KeyboardInterrupt" in process.stderr.read()
    assert shared.value("kept") == 7


def test_ctrl_c_spares_the_cell_of_another_client(gateway, shared):
    other = shared.begin("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)")
    with start(gateway.environment, "exec", "-s", shared.id, "-c", "must_not_run = 1") as process:
        wait_for(lambda: catches_sigint(process), "the verb to get ready")
        process.send_signal(signal.SIGINT)
        assert process.wait(WAIT_S) == -signal.SIGINT
    shared.upload("go", b"")
    assert shared.finish(other)["status"] == "ok" and not shared.value("'must_not_run' in dir()")


def catches_sigint(process):
    with open(f"/proc/{process.pid}/status") as status:
        return int(re.search(r"SigCgt:\s*(\w+)", status.read())[1], 16) & 1 << signal.SIGINT - 1


def test_a_second_ctrl_c_stops_waiting_and_deletes_the_session(gateway):
    tenant = gateway.tenant("cli-stubborn")
    code = """import signal, time
signal.signal(signal.SIGINT, lambda *_: print('no', flush=True))
print('begun', flush=True)
while True: time.sleep(0.01)"""
    with start(tenant.environment, "exec", "-c", code) as process:
        for line in ("begun\n", "no\n"):
            assert process.stdout.readline() == line
            process.send_signal(signal.SIGINT)
        assert process.wait(WAIT_S) == -signal.SIGINT
    assert not tenant.sessions()


def test_a_reader_that_leaves_ends_the_cell(shared):
    code = "while True: print('y' * 1000)"
    with start(shared.client.environment, "exec", "-s", shared.id, "-c", code) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(WAIT_S), process.stderr.read()) == (128 + signal.SIGPIPE, "")
    assert shared.value("1") == 1


def test_a_session_through_its_life(gateway):
    tenant = gateway.tenant("cli-life")

    def verb(*arguments):
        return json.loads(output_of(tenant.cli(*arguments, "--json")))

    made = verb("new", "-e", "A=b=é", "-e", "CELLGATE_URL", "--memory-mb", 512, "--ttl", 900)
    assert made["limits"]["memory_mb"] == 512 and made["expires_at"]
    first = Session(tenant, made["id"])
    first.run("import os; x = os.environ['A'], os.environ['CELLGATE_URL']")
    copies = [each["id"] for each in verb("fork", first.id[:8], "-n", 2)["sessions"]]
    assert Session(tenant, copies[1]).value("x") == ["b=é", gateway.url]
    everyone = {first.id, *copies}
    assert {each["id"] for each in verb("ls")["sessions"]} == everyone
    assert set(output_of(tenant.cli("ls", "-q")).split()) == everyone
    for action, state in (("pause", "paused"), ("resume", "idle"), ("hibernate", "hibernated")):
        assert verb(action, first.id)["sessions"][0]["state"] == first.state == state
    heading, row = output_of(tenant.cli("ls")).splitlines()[:2]
    assert heading.split()[:3] == ["ID", "STATE", "TEMPLATE"]
    assert row.split()[:3] == [first.id, "hibernated", "python3"]
    assert output_of(tenant.cli("resume", first.id)) == f"{first.id}\n"
    assert first.value("x[0]") == "b=é"
    assert verb("rm", first.id) == {"sessions": [{"id": first.id}]}
    done = tenant.cli("rm", first.id, "", "../x", first.id[:20], *copies)
    assert (done.returncode, done.stdout.split(), done.stderr.count("\n")) == (1, copies, 4)
    assert verb("ls") == {"sessions": []}


def read_tree(folder):
    paths = folder.rglob("*")
    return {str(path.relative_to(folder)): path.is_dir() or path.read_bytes() for path in paths}


def test_cp_copies_a_tree_both_ways(shared, tmp_path):
    cli, tree = shared.client.cli, tmp_path / "tree"
    (tree / "sub/empty").mkdir(parents=True)
    files = {"a b%20?#.json": b"{}", "sub/é\n": os.urandom(3 << 20), "-none": b""}
    for name, content in files.items():
        (tree / name).write_bytes(content)
    expected = read_tree(tree)
    (tmp_path / "private").write_text("not for the sandbox")
    (tree / "link").symlink_to(tmp_path / "private")
    done = cli("cp", tree, f"{shared.id[:8]}:", "--json")
    counts = {"files": 3, "bytes": 2 + (3 << 20), "skipped": 1, "failed": 0}
    assert json.loads(done.stdout) == counts and "skipped" in done.stderr
    shared.run("import os; os.symlink('.', 'tree/loop'); os.symlink('/etc/passwd', 'tree/out')")
    done = cli("cp", f"{shared.id}:/workspace/tree", tmp_path / "back", "--json")
    assert json.loads(done.stdout) == counts | {"skipped": 2}
    assert read_tree(tmp_path / "back") == expected


def test_cp_places_files_as_cp_does(shared, tmp_path):
    def cp(*operands, **options):
        return output_of(shared.client.cli("cp", *operands, cwd=tmp_path, **options))

    (tmp_path / "a").write_text("A")
    cp("-", f"{shared.id}:place/piped", input="P")
    cp("a", f"{shared.id}:place")
    cp("a", f"{shared.id}:place/renamed")
    cp("a", f"{shared.id}:place/new/")
    assert cp(f"{shared.id}:place/piped", f"{shared.id}:place/new/a", "-") == "PA"
    cp(f"{shared.id}:place/.", "all/")
    expected = {"piped": b"P", "a": b"A", "renamed": b"A", "new": True, "new/a": b"A"}
    assert read_tree(tmp_path / "all") == expected
    (tmp_path / "a").chmod(0o600)
    cp(f"{shared.id}:place/piped", "a")
    assert ((tmp_path / "a").read_text(), (tmp_path / "a").stat().st_mode & 0o777) == ("P", 0o600)


def test_a_failed_copy_loses_nothing(shared, tmp_path):
    cli, old = shared.client.cli, tmp_path / "old"
    old.write_text("old")
    for operands in (
        [f"{shared.id}:missing", old],
        [f"{shared.id}:../../info", old],
        [tmp_path / "missing", f"{shared.id}:"],
        [old, f"{shared.id}:/etc/x"],
    ):
        done = cli("cp", *operands)
        assert done.returncode == 1 and done.stderr.startswith("cellgate cp: ")
    assert read_tree(tmp_path) == {"old": b"old"}

    shared.upload("whole", b"old")
    command = ["cp", "-", f"{shared.id}:whole"]
    with start(shared.client.environment, *command, stdin=subprocess.PIPE) as process:
        # More than a pipe holds, so the upload has begun when this returns.
        process.stdin.write("x" * (1 << 20))
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(WAIT_S) == -signal.SIGINT
    assert shared.download("whole") == b"old"


def test_cp_shows_progress_on_a_terminal(shared, tmp_path):
    (tmp_path / "big").write_bytes(bytes(5_000_000))
    for operands in ([tmp_path / "big", f"{shared.id}:"], [f"{shared.id}:big", tmp_path]):
        assert f"big [{'#' * 20}] 100% 5.0 MB" in on_terminal(shared.client, "cp", *operands)
    assert on_terminal(shared.client, "cp", "-q", *operands) == ""


def test_exec_starts_a_gateway_if_none_answers(cellgate, tmp_path):
    code = (
        "import os; print(os.getuid(), 'gVisor' in os.popen('dmesg').read()); raise SystemExit(5)"
    )
    done = cellgate("exec", "-c", code, env={"TMPDIR": str(tmp_path)})
    assert (done.returncode, done.stdout) == (5, "1000 True\n"), done.stderr
    assert not list(tmp_path.iterdir())


def test_an_embedded_gateway_goes_with_a_killed_client(no_gateway, tmp_path):
    with start(no_gateway | {"TMPDIR": str(tmp_path)}, "exec", "-c", ENDLESS) as process:
        assert process.stdout.readline() == "begun\n" and list(tmp_path.iterdir())
    wait_for(lambda: not list(tmp_path.iterdir()), "the embedded gateway to go")


def test_a_gateway_at_the_default_address_is_used(cellgate, gateway, shared):
    found = {"CELLGATE_DEFAULT_URL": gateway.url, "CELLGATE_TOKEN": gateway.token}
    assert shared.id in output_of(cellgate("ls", env=found))


@pytest.mark.parametrize("owner, sent", [(0, True), (64001, True), (64002, False)])
def test_the_kept_token_goes_to_no_other_users_port(cellgate, owner, sent):
    heard = []

    class Listener(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"sessions": []}')

    with (
        tempfile.TemporaryDirectory() as folder,
        http.server.HTTPServer(("127.0.0.1", 0), Listener) as server,
    ):
        token = Path(folder, "cellgate/gateway/token")
        token.parent.mkdir(parents=True)
        token.write_text("kept\n")
        program = shutil.copy(CELLGATE, Path(folder, "program"))
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        os.fchown(server.fileno(), owner, -1)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        env = {"CELLGATE_DEFAULT_URL": url, "XDG_STATE_HOME": folder}
        done = cellgate("ls", env=env, executable=program, user=64001)
        server.shutdown()
    assert heard == [None, "Bearer kept" if sent else None], done.stderr


def test_a_kernelspec_keeps_the_whole_id_of_its_session(gateway, shared, tmp_path):
    output_of(gateway.cli("kernelspec", "install", "--prefix", tmp_path, "-s", shared.id[:8]))
    spec = json.loads((tmp_path / "share/jupyter/kernels/cellgate/kernel.json").read_text())
    assert f"--session={shared.id}" in spec["argv"]
    for name, said in [(shared.id[:8], "cannot read"), ("0000-", "no session's id starts")]:
        assert said in gateway.cli("kernel", "-f", tmp_path / "none", "-s", name).stderr


def test_failures_name_the_mend(cellgate, gateway, closed_url, tmp_path):
    empty = {"CELLGATE_DATA_DIR": str(tmp_path), "TMPDIR": str(tmp_path)}
    for done, status, said in (
        (cellgate("ls"), 1, "cellgate serve"),
        (cellgate("exec", "-c1", "--url", closed_url), 125, "CELLGATE_URL"),
        (cellgate("exec", "-c1", env=empty), 125, "runsc"),
        (cellgate("ls", "--url", "ftp://127.0.0.1"), 1, "must look like"),
        (gateway.client("wrong").cli("ls"), 1, "CELLGATE_TOKEN"),
        (gateway.cli("exec", "-c1", "-t", "none"), 125, "template"),
    ):
        assert (done.returncode, done.stdout) == (status, "") and said in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "exce",
        "ls --jsno",
        "ls extra",
        "rm",
        "exec -c",
        "exec -c1 file",
        "exec -c1 --timeout soon",
        "exec -c1 -s abcd --cpus 2",
        "fork abcd -n 0",
        "cp a b",
        "cp abcd:a abcd:b",
        "new -e NOT_SET_ANYWHERE",
        "mcp -s abcd --name x",
        "completion csh",
    ],
)
def test_wrong_usage(cellgate, arguments):
    done = cellgate(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and "--help" in done.stderr


def test_help_and_the_man_page_cover_every_verb(cellgate):
    verbs = re.findall(r"^  (\w+) ", output_of(cellgate("--help")), re.MULTILINE)
    assert len(verbs) == len(set(verbs)) and {"exec", "cp", "mcp"} <= set(verbs)
    reader = ["man", "--warnings", "-l", "-"]
    source = output_of(cellgate("manual"))
    page = output_of(subprocess.run(reader, input=source, capture_output=True, text=True))
    for verb in verbs:
        help = output_of(cellgate("help", verb))
        examples = [line.strip() for line in help.split("\nExamples:\n")[1].splitlines()]
        flags = re.findall(r"^  (?:-\w, )?(--\S+)", help, re.MULTILINE)
        assert examples and all(text in page for text in examples + flags), verb


# Each prints what the shell would offer for the line in $LINE.
COMPLETERS = {
    "bash": """source <(cellgate completion bash)
        read -ra COMP_WORDS <<<"$LINE"; [[ $LINE != *" " ]] || COMP_WORDS+=("")
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _cellgate; echo "${COMPREPLY[@]}" """,
    "zsh": """compdef() { :; }; compadd() { print -- ${(P)2}; }; _files() { :; }
        source <(cellgate completion zsh)
        words=("${(@s: :)LINE}"); CURRENT=$#words; _cellgate""",
    "fish": 'cellgate completion fish | source; complete --do-complete "$LINE"',
}


@pytest.mark.parametrize("shell", COMPLETERS)
def test_completion(no_gateway, shell, tmp_path):
    empty = tmp_path / "empty"
    empty.mkdir()
    for line, offered in {
        "cellgate hib": {"hibernate"},
        "cellgate exec -c 1 --t": {"--timeout", "--template", "--token"},
        "cellgate image ": {"build", "import", "list", "rm"},
        "cellgate exec ": set(),
    }.items():
        environment = with_program(no_gateway) | {"LINE": line, "HOME": str(tmp_path)}
        command = [shell, "-c", COMPLETERS[shell]]
        shown = subprocess.check_output(command, env=environment, cwd=empty, text=True)
        assert set(shown.split()) == offered, line
