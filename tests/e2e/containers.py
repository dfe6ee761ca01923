"""Podman, kept apart from the machine: it has its own storage, and its bridges and firewall rules
are in a network namespace of its own. Only builds use the machine's network, to fetch packages."""

import contextlib
import os
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT, clean_environment, wait_for

LIMIT_S = 1800
BASE = "localhost/debian"
CERTIFICATES = "/usr/local/share/ca-certificates"
SETTINGS = """
[containers]
default_ulimits = ["nofile={files}:{files}", "nproc=16384:16384"]
pids_limit = 0
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
events_logfile_path = "{folder}/events"
tmp_dir = "{folder}/tmp"
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
"""


def run(*command, **options):
    """Returns the standard output, and shows both streams for a failure."""
    options = dict(capture_output=True, text=True, timeout=LIMIT_S, input="") | options
    done = subprocess.run(list(map(str, command)), **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


class Podman:
    def __init__(self, stack):
        """Set CELLGATE_PODMAN_DIR to keep the images between runs."""
        kept = os.environ.get("CELLGATE_PODMAN_DIR")
        self.folder = Path(kept or tempfile.mkdtemp(prefix="cellgate-podman-", dir="/var/tmp"))
        self.folder.mkdir(exist_ok=True)
        if not kept:
            stack.callback(shutil.rmtree, self.folder)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        settings = self.folder / "containers.conf"
        settings.write_text(SETTINGS.format(files=files, folder=self.folder))
        self.environment = clean_environment() | {"CONTAINERS_CONF": str(settings)}
        self.program = ["podman", "--root", self.folder / "root", "--runroot", self.folder / "run"]

        script = "ip link set lo up && echo && exec sleep infinity"
        holder = self.background(stack, "unshare", "--net", "sh", "-c", script)
        assert holder.stdout.readline(), "No network namespace could be made."
        self.inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        stack.callback(self, "volume", "rm", "--all")
        stack.callback(self, "rm", "--all", "--force", "--volumes", "--time=0")
        if BASE not in self("images"):
            self.make_base()

    def background(self, stack, *command):
        process = subprocess.Popen(list(map(str, command)), env=self.environment, stdout=-1)
        stack.enter_context(process)
        stack.callback(process.terminate)
        return process

    def __call__(self, *arguments, **options):
        return run(*self.inside, *self.program, *arguments, env=self.environment, **options)

    def make_base(self):
        """Debian's essential packages and apt, trusting the certificates that this machine does."""
        archive = self.folder / "base.tar"
        hooks = [f'mkdir -p "$1{CERTIFICATES}"', f"sync-in {CERTIFICATES} {CERTIFICATES}"]
        with open(archive, "w") as out:
            run(
                *["bash", ROOT / "docker/images/builder/bootstrap.sh", "--variant=apt"],
                *["--dpkgopt=force-unsafe-io", *(f"--customize-hook={hook}" for hook in hooks)],
                **dict(capture_output=False, stdout=out, stderr=subprocess.PIPE),
            )
        path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        self("import", "--change", f"ENV {path}", archive, BASE)
        archive.unlink()

    def build(self, tag, context, dockerfile):
        flags = ["--network=host", "--format=docker", "--pull=never", f"--build-arg=BASE={BASE}"]
        command = [*self.program, "build", *flags, "-t", tag, "-f", dockerfile, context]
        run(*command, env=self.environment)

    @contextlib.contextmanager
    def socket(self):
        """Serves Docker's API, and gives the value for DOCKER_HOST."""
        path = self.folder / "api.sock"
        path.unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            service = ["system", "service", "--time=0", f"unix://{path}"]
            self.background(stack, *self.inside, *self.program, *service)
            wait_for(path.exists, "podman's socket")
            yield f"unix://{path}"
