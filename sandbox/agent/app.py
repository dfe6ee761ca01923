"""Boots ipykernel with cellgate's parts in place, and ends the process when it stops."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import traceback
from typing import Any

import ipykernel
import zmq
from ipykernel import kernelapp
from traitlets.config import Config

from . import (
    boot_inputs,
    environment,
    imports,
    ownership,
    preload,
    publisher,
    stack,
    streams,
    time_zones,
    tuning,
)
from .capture import Capture
from .endpoint import Endpoint
from .session import Session

EXIT_GRACE_S = 2.0
PID_LIBRARY = "/.cellgate/pid.so"

# These releases share the IOPubThread and OutStream that ours extend. Others keep their own.
OWN_OUTPUT = ipykernel.version_info[0] in (6, 7)


class IPKernelApp(kernelapp.IPKernelApp):
    capture: Capture | None = None
    shell_endpoint: Endpoint | None = None

    def _session_default(self) -> Session:
        return Session(parent=self)

    def _bind_socket(self, s: Any, port: int) -> Any:
        if OWN_OUTPUT and s.type in (zmq.PUB, zmq.XPUB):
            endpoint = Endpoint(b"XPUB", self.transport, self.ip, port)
            vars(kernelapp)["IOPubThread"] = functools.partial(publisher.Publisher, endpoint)
        elif s is self.shell_socket and self.kernel_class is tuning.IPythonKernel:
            self.shell_endpoint = Endpoint(b"ROUTER", self.transport, self.ip, port)
        else:
            return super()._bind_socket(s, port)
        return port

    def init_control(self, context: Any) -> None:
        super().init_control(context)
        if self.shell_endpoint:
            separator = ":" if self.transport == "tcp" else "-"
            address = f"{self.transport}://{self.ip}{separator}{self.shell_port}"
            self.debug_shell_socket.connect(address)

    def init_io(self) -> None:
        if OWN_OUTPUT:
            self.outstream_class = f"{streams.__name__}.OutStream"
        super().init_io()
        if OWN_OUTPUT:
            self.capture = Capture(self.iopub_thread, self.session, sys.stdout, sys.stderr)

    def log_connection_info(self) -> None:
        """Record the ports without the advice for terminal users."""
        channels = ("shell", "iopub", "stdin", "hb", "control")
        self._ports = {name: getattr(self, f"{name}_port") for name in channels}


def _keep_pid_library_from_children() -> None:
    ours, _, others = os.environ.get("LD_PRELOAD", "").partition(" ")
    if ours == PID_LIBRARY:
        environment.update({"LD_PRELOAD": others or None})


def _boot(recorder: boot_inputs.Recorder | None) -> IPKernelApp:
    _keep_pid_library_from_children()
    time_zones.link_database()
    modules = os.environ.pop("CELLGATE_PRELOAD", "")
    # An OpenBLAS thread that is new or out of work spins for 2**N cycles, by default a tenth of a
    # second, which comes out of the sandbox's CPU quota.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    config = Config()
    # In memory, history needs no thread and no file that copies of a sandbox would share.
    config.HistoryManager.hist_file = ":memory:"
    config.HistoryManager.connection_options = {"check_same_thread": False}
    app = IPKernelApp.instance(config=config, kernel_class=tuning.kernel_class())
    app.initialize()
    assert app.shell is not None
    # Each kernel_info_reply would draw the banner's tip from the user's `random`.
    app.shell.enable_tip = False
    # Importing debugpy takes over breakpoint(), which then does nothing without a debug client.
    sys.breakpointhook = sys.__breakpointhook__
    imports.add_user_site()
    streams.bound_recorded_output(app.shell)
    preload.load(modules)
    preload.warm(app.shell)
    ownership.follow_threads(app.shell)
    app.kernel.attach(app.abs_connection_file, app.capture, recorder)
    if recorder is None:
        boot_inputs.stop_native_logs()
    preload.settle()
    return app


def _leave() -> None:
    """Let exit handlers run, but wait neither for the user's threads nor for a stuck handler."""
    others = [t for t in threading.enumerate() if t is not threading.main_thread()]
    deadline = threading.Timer(EXIT_GRACE_S, os._exit, [0])
    deadline.daemon = True
    deadline.start()
    if not all(thread.daemon for thread in others):
        atexit._run_exitfuncs()
        os._exit(0)


def main(recorder: boot_inputs.Recorder | None) -> None:
    # Booting redirects descriptor 2, and the gateway reports the last line of the real one.
    with open(os.dup(2), "w", errors="backslashreplace") as stderr:
        try:
            app = _boot(recorder)
        except Exception as error:
            traceback.print_exc(file=stderr)
            print(
                "cellgate: the kernel cannot start:", *str(error).split(), file=stderr, flush=True
            )
            os._exit(1)
    stack.run_with_room(app.start)
    _leave()
