"""Container engines and fresh Debian roots, kept apart from the machine. They need the packages of
tests/packages-slow.txt. Set CELLGATE_CONTAINERS_DIR to keep the engines' images between runs."""

import contextlib
import ctypes
import json
import os
import re
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

from footprint import CGROUPS, libc, settle
from harness import ROOT, wait_for

LIMIT_S = 1800
CLONE_NEWNET = 0x40000000
# The Dockerfiles' default. An image of that name is made here, so no registry is asked for it.
BASE = "docker.io/library/debian:13-slim"
CERTIFICATES = "/usr/local/share/ca-certificates"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
JOB = """import os, pandas as pd
frame = pd.DataFrame({'n': [20, 22]}); frame.plot()
print(frame.n.sum(), 'gVisor' in os.popen('dmesg').read())"""
GREEDY = "x = b'x' * (600 << 20)"
PODMAN_SETTINGS = """
[containers]
default_ulimits = ["nofile={files}:{files}", "nproc=16384:16384"]
pids_limit = 0
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
"""


def run(*command, **options):
    """Returns the standard output, and shows both streams for a failure."""
    options = dict(capture_output=True, text=True, timeout=LIMIT_S, input="") | options
    done = subprocess.run(list(map(str, command)), **options)
    shown = [(stream or "")[-4000:] for stream in (done.stdout, done.stderr)]
    assert done.returncode == 0, "\n".join([str(command), *shown])
    return done.stdout


def work_folder(stack):
    if kept := os.environ.get("CELLGATE_CONTAINERS_DIR"):
        Path(kept).mkdir(exist_ok=True)
        return Path(kept)
    folder = tempfile.mkdtemp(prefix="cellgate-containers-", dir="/var/tmp")
    stack.callback(shutil.rmtree, folder)
    return Path(folder)


def base_archive(folder):
    """Debian 13's essential packages and apt, trusting the certificates that this machine does."""
    archive = folder / "base.tar"
    if not archive.exists():
        hooks = [f'mkdir -p "$1{CERTIFICATES}"', f"sync-in {CERTIFICATES} {CERTIFICATES}"]
        with tempfile.NamedTemporaryFile(dir=folder) as out:
            run(
                *["bash", ROOT / "docker/images/builder/bootstrap.sh", "--variant=apt"],
                *["--dpkgopt=force-unsafe-io", *(f"--customize-hook={hook}" for hook in hooks)],
                **dict(capture_output=False, stdout=out, stderr=subprocess.PIPE),
            )
            shutil.copy(out.name, archive)
    return archive


def clone(target):
    """The committed tree."""
    run("git", "-c", "safe.directory=*", "clone", "--depth=1", f"file://{ROOT}", target)


def remove_cgroups(top):
    """Returns whether some are left."""
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            # A frozen process dies only when thawed.
            if (state := Path(folder, "freezer.state")).exists():
                state.write_text("THAWED")
            os.rmdir(folder)
    return top.exists()


class Enclosure:
    """Namespaces for processes, mounts and the network, in which only the network's sysctls can be
    changed. Under cgroup v1 it has cgroups of its own too. Calling it runs a command inside."""

    def __init__(self, stack, root=None):
        self.stack, self.join = stack, []
        self.scratch = Path(tempfile.mkdtemp(prefix="cellgate-enclosure-", dir="/var/tmp"))
        stack.callback(shutil.rmtree, self.scratch)
        self.environment = {"PATH": PATH, "HOME": "/root"}
        (self.scratch / "resolv.conf").write_text("nameserver 10.0.2.3\n")

        unshare = ["unshare", "--pid", "--kill-child", "--mount-proc", "--net", "--uts", "--ipc"]
        self.cgroups = []
        stack.callback(self.end)
        self.holder = None
        if (CGROUPS / "memory").is_dir():
            self.make_cgroups()
            unshare.append("--cgroup")
        script = ["bash", ROOT / "tests/e2e/enclose.sh", self.scratch / "resolv.conf", root or ""]
        self.holder = subprocess.Popen([*self.join, *unshare, *script], stdin=-1, stdout=-1)
        assert self.holder.stdout.readline(), "The namespaces could not be made."
        self.pid = int(Path(f"/proc/{self.holder.pid}/task/{self.holder.pid}/children").read_text())
        self.enter = [*self.join, "nsenter", f"--target={self.pid}", "--all"]

    def make_cgroups(self):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if not controllers:
                continue
            cgroup = CGROUPS / controllers.removeprefix("name=") / own[1:] / self.scratch.name
            cgroup.mkdir()
            self.cgroups.append(cgroup)
            for name in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
                (cgroup / name).write_text((cgroup.parent / name).read_text())
            # On a busy machine, a whole build would otherwise count as one process.
            if (cgroup / "cpu.shares").exists():
                (cgroup / "cpu.shares").write_text("4096")
        script = 'for each in $0; do echo $$ >"$each/cgroup.procs"; done; exec "$@"'
        self.join = ["sh", "-ec", script, " ".join(map(str, self.cgroups))]

    def end(self):
        # The end of the first process is the end of all the others.
        if self.holder:
            self.holder.stdin.close()
        left = settle(lambda: list(filter(remove_cgroups, self.cgroups)))
        assert not left, f"Processes are left in {left}"
        if self.holder:
            self.holder.wait(LIMIT_S)
            self.holder.stdout.close()

    def __call__(self, *command, **options):
        return run(*self.enter, *command, env=self.environment, **options)

    def succeeds(self, *command):
        with contextlib.suppress(AssertionError):
            return self(*command) or True

    def start(self, *command):
        """Runs a command until the enclosure ends. Returns the process, and its output's path."""
        with tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as log:
            streams = dict(stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            process = subprocess.Popen([*self.enter, *command], env=self.environment, **streams)
        return process, Path(log.name)

    @contextlib.contextmanager
    def network(self):
        """Moves this thread into its network, so that 127.0.0.1 is the enclosure's."""
        with open("/proc/thread-self/ns/net") as own, open(f"/proc/{self.pid}/ns/net") as inner:
            assert libc.setns(inner.fileno(), CLONE_NEWNET) == 0, ctypes.get_errno()
            try:
                yield
            finally:
                assert libc.setns(own.fileno(), CLONE_NEWNET) == 0, ctypes.get_errno()

    @contextlib.contextmanager
    def online(self):
        """Lets it fetch packages. A process relays the traffic, so no firewall rule is needed."""
        flags = ["--configure", "--mtu=65520", "--disable-host-loopback"]
        command = ["slirp4netns", *flags, str(self.pid), "tap0"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as relay:
            try:
                wait_for(lambda: self.succeeds("grep", "-qP", r"^tap0\t0{8}", "/proc/net/route"))
                yield
            finally:
                relay.terminate()


class Debian(Enclosure):
    """A minimal Debian 13 with these packages, whose files are in `root`. It has no init."""

    def __init__(self, stack, base, root, *packages):
        self.root = root
        if not root.exists():
            root.mkdir()
            run("tar", "-C", root, "--numeric-owner", "-xf", base)
        super().__init__(stack, root)
        with self.online():
            self("apt-get", "update")
            self("apt-get", "install", "-y", "--no-install-recommends", *packages)


class Docker:
    """Debian 13's engine, with BuildKit and Compose, in a root of its own."""

    PACKAGES = "ca-certificates curl docker-buildx docker-cli docker-compose docker.io".split()

    def __init__(self, stack):
        folder = work_folder(stack)
        base = base_archive(folder)
        self.host = Debian(stack, base, folder / "docker", *self.PACKAGES)
        engine, log = self.host.start("dockerd")
        wait_for(lambda: engine.poll() is not None or self.host.succeeds("docker", "info"))
        assert engine.poll() is None, log.read_text()
        if not self("images", "--quiet", "debian"):
            with open(base) as archive:
                self("import", "--change", f"ENV PATH={PATH}", "-", BASE, input=None, stdin=archive)

    def __call__(self, *arguments, **options):
        return self.host("docker", *arguments, **options)


class Podman:
    """This machine's podman, with storage of its own."""

    def __init__(self, stack):
        folder = work_folder(stack)
        base = base_archive(folder)
        self.host = Enclosure(stack)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        settings = folder / "containers.conf"
        settings.write_text(PODMAN_SETTINGS.format(files=files, folder=folder))
        self.host.environment["CONTAINERS_CONF"] = str(settings)
        self.host("mount", "-t", "tmpfs", "tmpfs", "/var/lib")
        self.program = ["podman", "--root", folder / "podman"]
        stack.callback(self, "rm", "--all", "--force", "--volumes", "--time=0")
        if not self("images", "--quiet"):
            self("import", "--change", f"ENV PATH={PATH}", base, BASE)

    def __call__(self, *arguments, **options):
        return self.host(*self.program, *arguments, **options)

    def build(self, tag, context, dockerfile):
        flags = ["--network=host", "--format=docker", "--pull=never", f"--build-arg=BASE={BASE}"]
        with self.host.online():
            self("build", *flags, "-t", tag, "-f", dockerfile, context)


def check_job(output):
    result = json.loads(output)
    assert result["stdout"] == "42 True\n" and "image/png" in result["outputs"][-1]["data"]


class Inside:
    """A gateway that a container runs on its own loopback."""

    def __init__(self, engine, container, token):
        self.engine, self.container, self.token = engine, container, token

    def __call__(self, *command):
        variables = ["--env=CELLGATE_URL=http://127.0.0.1:8888", f"-eCELLGATE_TOKEN={self.token}"]
        return self.engine("exec", *variables, self.container, *command)

    def succeeds(self, *command):
        with contextlib.suppress(AssertionError):
            return self(*command) or True

    def wait(self):
        wait_for(lambda: self.succeeds("cellgate", "ls"), "the gateway")

    def cell(self, session, code):
        return self("cellgate", "exec", "-s", session, "-c", code)

    def check_limits(self):
        check_job(self("cellgate", "exec", "--json", "-c", JOB))
        header = f"Authorization: Bearer {self.token}"
        info = json.loads(self("curl", "-sH", header, "http://127.0.0.1:8888/v1/info"))
        assert all(info["limits"].values()) and not info["warnings"], info
        script = 'cellgate exec --memory-mb 256 -c "$0" 2>&1; echo $?'
        assert re.search(r"out of memory.*\n137\n$", self("sh", "-c", script, GREEDY))

    def check_survival(self, gateway_pid, restart):
        session = self("cellgate", "new").strip()
        self.cell(session, "x = 42; open('kept', 'w').write('file');")
        assert "cellgate" in self("stat", "-c", "%U", f"/proc/{gateway_pid(self)}")
        self("bash", "-c", f"kill -KILL {gateway_pid(self)}")
        self.wait()
        assert self.cell(session, "x") == "42\n"
        restart()
        self.wait()
        assert "hibernated" in self("cellgate", "ls")
        assert self.cell(session, "print(x, open('kept').read())") == "42 file\n"


def child_named_cellgate(inside, parent):
    children = inside("cat", f"/proc/{parent}/task/{parent}/children").split()
    return next(
        pid for pid in children if inside.succeeds("cat", f"/proc/{pid}/comm") == "cellgate\n"
    )
