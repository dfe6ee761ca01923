"""What cellgate is compared with. Every kernel is the default image's Python and ipykernel."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from clients import BareClient
from harness import BUILD, ROOT, WAIT_S, clean_environment, wait_for
from report import timed

DATA = Path(os.environ.get("CELLGATE_DATA_DIR", "/var/lib/cellgate"))
IMAGE = (DATA / "images/names/python3/rootfs").resolve()
RUNSC = os.environ.get("CELLGATE_RUNSC", str(DATA / "runsc/runsc"))
STOCK = ["-m", "ipykernel_launcher"]
TUNED = ["/.cellgate/cellgate_agent"]
WITH_TIMER_SLACK = ["sh", "-c", 'echo 1000000 >/proc/$$/timerslack_ns && exec "$@"', "-"]

# Tornado leaves Nagle's algorithm on for WebSockets, which costs a small reply 40 ms.
WITHOUT_NAGLE = """
import tornado.iostream
set_nodelay = tornado.iostream.IOStream.set_nodelay
tornado.iostream.IOStream.set_nodelay = lambda stream, _: set_nodelay(stream, True)
"""


# A saveable kernel has no socket on the host. For each byte on its input, a thread of its own asks
# it for kernel_info, and then makes a file.
SELF_PROBE = """
def probe(session=get_ipython().kernel.session, os=__import__("os"), zmq=__import__("zmq")):
    while os.read(0, 1):
        with zmq.Context.instance().socket(zmq.DEALER) as link:
            link.connect("ipc:///tmp/kernel-1")
            session.send(link, "kernel_info_request")
            link.recv_multipart()
        open("/workspace/answered", "w").close()
__import__("threading").Thread(target=probe, daemon=True).start()
"""


def host_python():
    """The image's interpreter outside any sandbox, on the image's own loader and libraries."""
    loader = next(IMAGE.glob("usr/lib/*-linux-gnu/ld-linux*.so.*"))
    return [str(loader), "--library-path", str(loader.parent), str(IMAGE / "usr/bin/python3")]


def memory_mb(process, field="pss"):
    return getattr(psutil.Process(process).memory_full_info(), field) / 2**20


class Peer:
    """A process with a folder of its own."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="cellgate-bench-", dir="/var/tmp"))
        self.process = None

    def spawn(self, command, **env):
        environment = {"PATH": clean_environment()["PATH"], "HOME": str(self.folder)}
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment | {"LANG": "C.UTF-8"} | env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        self.pid = self.process.pid

    def close(self):
        if self.process:
            family = [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]
            for member in family:
                member.kill() if member.is_running() else None
            self.process.communicate()
        shutil.rmtree(self.folder)


class Server(Peer):
    """`kind` is "gateway" (Jupyter Kernel Gateway), "server" (Jupyter Server) or "fastapi"."""

    def __init__(self, kind, nagle=True):
        super().__init__()
        spec = self.folder / "kernels/python3"
        spec.mkdir(parents=True)
        argv = [*host_python(), *STOCK, "-f", "{connection_file}"]
        (spec / "kernel.json").write_text(
            json.dumps({"argv": argv, "display_name": "Python", "language": "python"})
        )
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url, self.token = f"http://127.0.0.1:{port}", secrets.token_hex(16)
        self.spawn(self.command(kind, nagle, port), JUPYTER_PATH=str(self.folder))

        def listening():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_for(listening, f"the {kind} to listen")

    def command(self, kind, nagle, port):
        if kind == "fastapi":
            where = ["--app-dir", str(Path(__file__).parent), "--port", str(port)]
            return [sys.executable, "-m", "uvicorn", "one_shot_service:app", *where]
        module, token = {
            "gateway": ("kernel_gateway", "KernelGatewayApp.auth_token"),
            "server": ("jupyter_server", "IdentityProvider.token"),
        }[kind]
        flags = [f"--port={port}", "--ip=127.0.0.1", f"--{token}={self.token}"]
        if kind == "server":
            flags += ["--allow-root", "--no-browser"]
        # Its rate limit would drop the output that it is to relay.
        flags.append("--ZMQChannelsWebsocketConnection.limit_rate=False")
        code = "" if nagle else WITHOUT_NAGLE
        code += f"import runpy; runpy.run_module({module!r}, run_name='__main__')"
        return [sys.executable, "-c", code, *flags]


class BareKernel(Peer):
    """A kernel with no server, on Unix sockets: on the host, or in gVisor with runsc alone."""

    def __init__(self, sandboxed, launcher=STOCK, shared=True, preload=""):
        super().__init__()
        self.sandboxed, self.shared = sandboxed, shared
        inside = Path("/workspace") if sandboxed else self.folder
        ports = ["shell_port", "iopub_port", "stdin_port", "control_port", "hb_port"]
        connection = {name: number for number, name in enumerate(ports, 1)}
        # A socket on the host cannot be checkpointed.
        prefix = (inside if shared else Path("/tmp")) / "kernel"
        connection |= {"transport": "ipc", "ip": str(prefix), "key": "bench"}
        (self.folder / "kernel.json").write_text(json.dumps(connection))
        arguments = [*launcher, "-f", str(inside / "kernel.json")]
        if not shared:
            arguments.append(f"--IPKernelApp.code_to_run={SELF_PROBE}")
        if sandboxed:
            self.write_bundle(["python3", *arguments], preload)
            # With cellgate's kernel, gVisor is also started as cellgate starts it.
            slack = WITH_TIMER_SLACK if launcher == TUNED else []
            self.spawn([*slack, *self.runsc("run", "--bundle", self.folder, "kernel")])
        else:
            self.spawn([*host_python(), *arguments])
        if shared:
            self.client = BareClient(self.folder / "kernel", "bench")
            self.run = self.client.run

    def runsc(self, *arguments):
        flags = ["--network=none", "--ignore-cgroups", "--overlay2=none"]
        flags += ["--host-uds=create"] if self.shared else []
        return [RUNSC, f"--root={self.folder}/runsc", *flags, *map(str, arguments)]

    def write_bundle(self, args, preload):
        def bind(source, destination):
            return {"source": str(source), "destination": destination, "type": "bind"}

        assets = self.folder / "assets"
        shutil.copytree(ROOT / "sandbox/agent", assets / "cellgate_agent")
        shutil.copy(BUILD / "libcellgate-pid.so", assets / "pid.so")
        env = ["PATH=/usr/bin", "HOME=/tmp", "LANG=C.UTF-8", f"CELLGATE_PRELOAD={preload}"]
        env += ["LD_PRELOAD=/.cellgate/pid.so"] if TUNED[0] in args else []
        bundle = {
            "ociVersion": "1.0.2",
            "root": {"path": str(IMAGE), "readonly": True},
            "process": {"args": args, "cwd": "/workspace", "env": env, "user": {"uid": 0}},
            "mounts": [
                {"source": "tmpfs", "destination": "/tmp", "type": "tmpfs"},
                bind(self.folder, "/workspace"),
                bind(assets, "/.cellgate"),
            ],
        }
        (self.folder / "config.json").write_text(json.dumps(bundle))

    def wait_for_answer(self):
        deadline = time.monotonic() + WAIT_S
        while not (self.folder / "answered").exists():
            assert time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.002)
        (self.folder / "answered").unlink()

    def wait_until_booted(self):
        os.write(self.process.stdin.fileno(), b"?")
        self.wait_for_answer()

    def copy(self):
        """With runsc alone. Returns the milliseconds to checkpoint, restore, and get an answer."""
        image = self.folder / "image"
        reader, writer = os.pipe()
        os.write(writer, b"?")

        def runsc(*arguments):
            with open(self.folder / "log", "a") as log:
                files = {"stdin": reader, "stdout": log, "stderr": log}
                subprocess.run(self.runsc(*arguments), check=True, **files)

        save = ["checkpoint", "--compression=none", "--leave-running", "--image-path", image]
        restore = ["restore", "--detach", "--bundle", self.folder, "--image-path", image]
        took = [timed(runsc, *save, "kernel"), timed(runsc, *restore, "copy")]
        try:
            return [*took, timed(self.wait_for_answer)]
        finally:
            runsc("delete", "--force", "copy")
            os.close(reader)
            os.close(writer)
            shutil.rmtree(image)

    def run_nothing(self, name):
        """Starts and ends a sandbox like this one, whose only program is `true`."""
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        bundle = json.loads((self.folder / "config.json").read_text())
        bundle["process"]["args"] = ["true"]
        (folder / "config.json").write_text(json.dumps(bundle))
        subprocess.run(self.runsc("run", "--bundle", folder, name), check=True)

    def close(self):
        if self.shared:
            self.client.close()
        super().close()
