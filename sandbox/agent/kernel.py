"""The IPython kernel, with the gateway's control requests and per-cell environment."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from typing import Any

import zmq
from ipykernel import ipkernel

from . import (
    awaiting,
    boot_inputs,
    environment,
    exiting,
    imports,
    interrupts,
    script,
    structured,
    unlinked_files,
    widget_text,
)
from .activity import Activity
from .adoption import Adoption
from .capture import Capture
from .contexts import Contexts

OWN_REQUESTS = ("cellgate_adopt_request", "cellgate_activity_request", "cellgate_inputs_request")


class IPythonKernel(ipkernel.IPythonKernel):
    session: Any
    shell: Any
    control_stream: Any
    control_thread: Any
    shell_handlers: dict[str, Any]

    def attach(
        self, connection_file: str, capture: Capture | None, recorder: boot_inputs.Recorder | None
    ) -> None:
        """Call once booting is over: threads that exist by now are not the user's."""
        self._capture = capture
        self._recorder = recorder
        self._adoption = Adoption(self, connection_file)
        self._activity = Activity()
        self._contexts = Contexts(self.shell)
        self.shell_handlers = interrupts.Handlers(self.shell_handlers)
        if environment.IN_SANDBOX:
            unlinked_files.serve(self.control_thread.io_loop)
        self._remember_shown_errors()

    def _remember_shown_errors(self) -> None:
        show = self.shell._showtraceback
        self._shown_error: dict[str, str] = {}

        def remember(kind: Any, error: Any, traceback: Any) -> None:
            show(kind, error, traceback)
            self._shown_error = {"ename": kind.__name__, "evalue": str(error)}

        self.shell._showtraceback = remember

    def _cancel_on_sigint(self, future: Any) -> Any:
        return awaiting.interruptible(future)

    def pre_handler_hook(self) -> None:
        """interrupts.py does this."""

    def post_handler_hook(self) -> None:
        """Likewise."""

    async def process_control(self, msg: Any) -> None:
        """Answer the gateway's own requests without the busy and idle that clients would see."""
        kind = self._own_request_type(msg)
        if kind is None:
            await super().process_control(msg)
            return
        idents, frames = self.session.feed_identities(msg, copy=False)
        try:
            request = self.session.deserialize(frames, copy=False)
        except ValueError as error:
            self.log.error("Invalid control message: %s", error)
            return
        reply = self._answer(kind, request["content"])
        kind = kind.replace("_request", "_reply")
        self.session.send(self.control_stream, kind, reply, request, idents)
        self.control_stream.flush(zmq.POLLOUT)

    def _own_request_type(self, msg: Any) -> str | None:
        # What is malformed goes on to ipykernel, which logs it.
        with contextlib.suppress(ValueError, LookupError, TypeError):
            header = self.session.feed_identities(msg, copy=False)[1][1].bytes
            kind: str = self.session.unpack(header)["msg_type"]
            if kind in OWN_REQUESTS:
                return kind
        return None

    def _answer(self, kind: str, content: Any) -> dict[str, Any]:
        try:
            if kind == "cellgate_activity_request":
                return {"status": "ok", "working": self._activity.working()}
            if kind == "cellgate_inputs_request":
                if self._recorder is None:
                    raise ValueError("this boot is not being recorded")
                recorder, self._recorder = self._recorder, None
                return {"status": "ok", **recorder.finish()}
            self._adoption.adopt(content)
        except Exception as error:
            return _failure(error)
        return {"status": "ok"}

    async def do_execute(self, *args: Any, **kwargs: Any) -> Any:
        directed = contextlib.ExitStack()
        try:
            imports.forget_workspace()
            # ipykernel resets this only for cells that do not await.
            self.shell._last_traceback_during_displayhook = False
            try:
                self._follow(_directions(self.get_parent("shell")), directed)
            except (ValueError, OSError) as error:
                directed.close()
                return self._cell_failure(error)
            with directed:
                reply = super().do_execute(*args, **kwargs)
                if inspect.isawaitable(reply):
                    reply = await reply
            # When only a formatter has failed, ipykernel names the cell's own error, which is None.
            if reply.get("ename") == "NoneType":
                reply.update(self._shown_error)
            if self._capture is not None:
                self._capture.finish_cell()
        except (KeyboardInterrupt, asyncio.CancelledError) as error:
            directed.close()
            # It landed beside the user's code, where ipykernel would send no reply at all.
            return self._cell_failure(error)
        return reply

    def _follow(self, directions: dict[str, Any], stack: contextlib.ExitStack) -> None:
        env = environment.checked(directions.get("env", {}))
        stack.enter_context(environment.temporarily(env))
        if "namespaces" in directions:
            self._contexts.keep_only(directions["namespaces"])
        if "context" in directions:
            stack.enter_context(self._contexts.entered(directions["context"]))
        if directions.get("structured"):
            stack.enter_context(structured.results(self.shell))
        if directions.get("widget_text"):
            stack.enter_context(widget_text.updated(self.shell))
        if directions.get("python_exit"):
            stack.enter_context(exiting.as_python(self.shell))
        if "script" in directions:
            code = self.get_parent("shell")["content"]["code"]
            stack.enter_context(script.running(self.shell, directions["script"], code))

    def _cell_failure(self, error: BaseException) -> dict[str, Any]:
        reply = _failure(error)
        content = {name: reply[name] for name in ("ename", "evalue", "traceback")}
        self.send_response(self.iopub_socket, "error", content, ident=self._topic("error"))
        return {**reply, "execution_count": self.shell.execution_count - 1}


def _directions(request: dict[str, Any]) -> dict[str, Any]:
    directions = (request.get("metadata") or {}).get("cellgate")
    return directions if isinstance(directions, dict) else {}


def _failure(error: BaseException) -> dict[str, Any]:
    name = type(error).__name__
    return {
        "status": "error",
        "ename": name,
        "evalue": str(error),
        "traceback": [f"{name}: {error}"],
    }
