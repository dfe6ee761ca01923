"""Shortcuts that lean on ipykernel's internals. Other releases run without them."""

from __future__ import annotations

import functools
import sys
from threading import current_thread, get_ident, main_thread
from typing import Any

import ipykernel
from ipykernel import ipkernel

from . import interrupts, lazy_debugger
from .direct_shell import DirectShell
from .kernel import IPythonKernel as PlainKernel

KNOWN_RELEASES = [(7, 4)]


def kernel_class() -> type[PlainKernel]:
    """Apply the shortcuts that suit the installed ipykernel, and return the kernel to run."""
    if tuple(ipykernel.version_info[:2]) not in KNOWN_RELEASES or sys.version_info < (3, 11):
        return PlainKernel
    lazy_debugger.install()
    _inspect_signatures_once()
    return IPythonKernel


def _inspect_signatures_once() -> None:
    accepts = functools.lru_cache(maxsize=8)(vars(ipkernel)["_accepts_parameters"])
    vars(ipkernel)["_accepts_parameters"] = lambda method, names: accepts(method, tuple(names))


def _skip_needless_await_check(shell: Any) -> None:
    """IPython compiles each cell two more times to learn whether it awaits."""
    check = shell.should_run_async

    def should_run_async(raw_cell: str, **kwargs: Any) -> Any:
        code = kwargs.get("transformed_cell")
        if code is not None and "await" not in code and "async" not in code:
            return False
        return check(raw_cell, **kwargs)

    shell.should_run_async = should_run_async


def _transform_once(kernel: Any) -> None:
    """ipykernel transforms a request's code, and then has IPython do it again."""
    transform = kernel.shell.transform_cell

    def transform_cell(raw_cell: str) -> Any:
        request = kernel.get_parent("shell")
        if raw_cell is not request.get("content", {}).get("code"):
            return transform(raw_cell)
        if "transformed_code" not in request:
            request["transformed_code"] = transform(raw_cell)
        return request["transformed_code"]

    kernel.shell.transform_cell = transform_cell


class IPythonKernel(PlainKernel):
    parent: Any
    iopub_thread: Any

    def start(self) -> None:
        # The pause lets output overtake the reply, but output has been sent by then.
        self._execute_sleep = 0
        # Otherwise debug records are built for every message, only for the handler to drop them.
        self.log.setLevel(self.parent.log_level)
        _skip_needless_await_check(self.shell)
        _transform_once(self)
        super().start()
        self._direct = DirectShell(self, self.parent.shell_endpoint)

    def _publish_status(self, status: str, *args: Any, **kwargs: Any) -> None:
        """Write busy together with execute_input, and the reply just before idle."""
        if current_thread() is not main_thread() or not hasattr(self, "_direct"):
            super()._publish_status(status, *args, **kwargs)
            return
        publisher = self.iopub_thread
        publisher.gathering = get_ident()
        super()._publish_status(status, *args, **kwargs)
        if status == "busy" and self.get_parent("shell").get("msg_type") == "execute_request":
            return
        self._direct.send_replies()
        publisher.send_gathered()

    async def do_execute(self, *args: Any, **kwargs: Any) -> Any:
        self.iopub_thread.send_gathered()  # A silent cell has no execute_input.
        return await super().do_execute(*args, **kwargs)

    async def create_subshell_request(self, *args: Any) -> None:
        self._direct.hand_back()
        await super().create_subshell_request(*args)

    def enter_eventloop(self) -> None:
        self._direct.hand_back()
        super().enter_eventloop()

    def finish_metadata(self, parent: Any, metadata: Any, reply_content: Any) -> Any:
        # An error aborts what was sent before its reply, and nothing sent in answer to it.
        if reply_content["status"] == "error" and current_thread() is main_thread():
            interrupts.ignore_for_now()  # A repeated interrupt must not tear a request apart.
            self._direct.receive_all()
        return super().finish_metadata(parent, metadata, reply_content)

    def _abort_queues(self, subshell_id: str | None = None) -> None:
        if not self._direct.abort_queued():
            super()._abort_queues(subshell_id)
