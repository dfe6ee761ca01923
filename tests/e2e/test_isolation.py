"""What a cell can see of the host, the gateway and other sessions."""

import os
import secrets
import socket
from pathlib import Path

import pytest
from harness import Session
from system_calls import assert_filtered


@pytest.fixture(scope="module")
def inside(gateway):
    with gateway.create() as session:
        session.run("import glob, os, socket, subprocess")
        yield session


@pytest.fixture
def host_file(gateway):
    path = gateway.folder / "readable-by-all"
    path.write_text("host")
    path.chmod(0o666)
    yield path
    path.unlink()


def test_the_kernel_runs_in_gvisor_without_privileges(inside):
    assert "gVisor" in inside.value("subprocess.getoutput('dmesg')")
    assert inside.value("[os.getuid(), os.getgid(), os.getcwd()]") == [1000, 1000, "/workspace"]
    status = inside.value("dict(line.split(':', 1) for line in open('/proc/self/status'))")
    assert [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")] == [0, 0, 0]
    pr_get_no_new_privs = 39
    assert inside.value(f"__import__('ctypes').CDLL(None).prctl({pr_get_no_new_privs},0,0,0,0)")
    assert inside.value("os.statvfs('/').f_flag") & os.ST_RDONLY


def test_code_cannot_make_a_namespace_or_mount(session: Session) -> None:
    assert_filtered(session)


def test_the_filter_holds_after_a_fork_and_a_wake(session: Session) -> None:
    with session.fork()[0] as copy:
        assert_filtered(copy)
        copy.act("hibernate")
        assert_filtered(copy)


def test_threads_and_processes_work_under_the_filter(inside: Session) -> None:
    inside.run("import multiprocessing.pool as mp, multiprocessing")
    pools = ["mp.ThreadPool"]
    pools += [f"multiprocessing.get_context('{way}').Pool" for way in ("fork", "spawn")]
    for pool in pools:
        assert inside.run(f"with {pool}(1) as p: print(p.map(abs, [-1]))")["stdout"] == "[1]\n"


def test_chromium_works_without_its_own_sandbox(start_gateway) -> None:
    """The machine's own, with the libraries that the image lacks."""
    programs = [f"/usr/lib/chromium/{name}" for name in ("chromium-headless-shell", "chromium")]
    program = next(filter(os.path.exists, programs))
    (libraries,) = (path.parent for path in Path("/usr/lib").glob("*/libnss3.so"))
    config = "[template python3]\npreload =\nmount.usr = /usr\n"
    session = start_gateway(config=config).create()
    session.upload("page.html", b"<body><script>document.write('n' + 6 * 7)</script>")
    command = (
        f"LD_LIBRARY_PATH={libraries}:/data{libraries}:/data{libraries}/pulseaudio /data{program} "
        "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom page.html"
    )
    result = session.act("commands", command=command, timeout=100)
    assert "n42" in result["stdout"], result


def test_a_file_of_the_host_is_out_of_reach(inside, host_file):
    for path in (host_file, f"/workspace/../../../..{host_file}", f"/proc/self/root{host_file}"):
        assert inside.execute(f"open('{path}')")["error"]["ename"] == "FileNotFoundError"


def test_a_listener_on_the_hosts_loopback_is_out_of_reach(inside):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = inside.execute(f"socket.create_connection({listener.getsockname()}, 10)")
        assert result["error"]["ename"] == "ConnectionRefusedError"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert inside.value("[name for _, name in socket.if_nameindex()]") == ["lo"]


def test_the_token_and_the_gateways_environment_stay_outside(start_gateway):
    secret = secrets.token_hex(16)
    # The template boots under this environment.
    gateway = start_gateway("--preload=", env={"OPERATORS_SECRET": secret}, prepared=False)
    session = gateway.create(env={"MINE": "visible"})
    seen = session.run(
        "import os\nprint(os.environ)\n"
        "os.system('cat /proc/*/environ /proc/*/cmdline /tmp/*.json /.cellgate/*.json');"
    )["stdout"]
    assert "visible" in seen and "cellgate_agent" in seen
    assert gateway.token not in seen and secret not in seen


def test_another_sessions_files_and_processes_are_invisible(inside, session):
    session.run(
        "import subprocess\n"
        "for folder in ('/workspace', '/tmp', '/dev/shm'): open(f'{folder}/theirs', 'w').close()\n"
        "child = subprocess.Popen(['sleep', '31337'])"
    )
    look = (
        "subprocess.getoutput('ls /workspace/theirs /tmp/theirs /dev/shm/theirs 2>/dev/null;"
        " cat /proc/*/cmdline | grep -ac 3133[7]').split()"
    )
    assert session.value(look) == ["/dev/shm/theirs", "/tmp/theirs", "/workspace/theirs", "1"]
    assert inside.value(look) == ["0"]


def test_wiping_everything_writable_harms_nobody_else(gateway, inside, session, host_file):
    inside.run("open('precious', 'w').write('kept'); open('/tmp/precious', 'w').write('kept')")
    session.upload("doomed", b"x")
    session.run(
        "import os, subprocess\n"
        f"assert 'gVisor' in subprocess.getoutput('dmesg') and not os.path.exists('{host_file}')\n"
        "mounts = [line.split() for line in open('/proc/mounts')]\n"
        "for point in [m[1] for m in mounts if m[3].startswith('rw') and m[2] != 'proc']:\n"
        "    subprocess.run(['find', point, '-xdev', '-mindepth', '1', '-delete'],\n"
        "                   stderr=subprocess.DEVNULL)"
    )
    assert session.value("os.listdir('/workspace') + os.listdir('/tmp')") == []
    assert inside.value("open('precious').read() + open('/tmp/precious').read()") == "keptkept"
    with gateway.create() as later:
        assert later.value("int(__import__('pandas').Series([1, 2]).sum())") == 3
    assert host_file.read_text() == "host"
