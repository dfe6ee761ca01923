"""Each way in for a frontend gets checked output, and programs get what the kernel sent."""

from pathlib import Path

import nbformat
import pytest
from frontend import Socket, confine_jupyter, execute, install, kernel, of_type
from harness import WAIT_S, Gateway, Session
from jupyter_client import BlockingKernelClient

ACTIVE = "<img src=x onerror=run()>"
CODE = f"""
from IPython.display import *
display(HTML({ACTIVE!r}), Javascript("run()"))
"""


def check_frame(html: str) -> None:
    assert html.startswith('<iframe sandbox="allow-scripts" ')
    assert html.endswith('&lt;img src=x onerror=run()>"></iframe>')


def check(messages: list[dict]) -> None:
    html, script = (each["data"] for each in of_type(messages, "display_data"))
    check_frame(html["text/html"])
    assert list(script) == ["text/plain"]
    assert "trusted_output" in script["text/plain"]


@pytest.mark.parametrize("v1", [True, False])
def test_a_websocket_gets_no_script(session: Session, v1: bool) -> None:
    with Socket(session, v1) as socket:
        check(socket.run(CODE))
        socket.run(
            "get_ipython().object_inspect_mime = lambda *_, **__: "
            f"{{'text/plain': '', 'text/html': {ACTIVE!r}}}\n"
            "get_ipython().enable_html_pager = True"
        )
        reply = socket.ask("inspect_request", {"code": "len", "cursor_pos": 3, "detail_level": 0})
        check_frame(reply["data"]["text/html"])


def test_zeromq_gets_no_script(session: Session) -> None:
    client = BlockingKernelClient()
    client.load_connection_info(session.client.post(f"{session.path}/connection").json())
    client.start_channels()
    try:
        client.wait_for_ready(WAIT_S)
        check(execute(client, CODE)[1])
    finally:
        client.stop_channels()


def test_the_kernelspec_gets_no_script(
    gateway: Gateway, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    confine_jupyter(monkeypatch, tmp_path)
    install(gateway)
    with kernel() as (_, client):
        check(execute(client, CODE)[1])


def test_a_frontend_sees_inert_output_as_a_program_does(session: Session) -> None:
    code = f"""
import io, matplotlib.pyplot as plt, pandas as pd
from IPython.display import *
table = pd.DataFrame({{"a": [{ACTIVE!r}, None], "b": [1.5, 2]}})
figure, axes = plt.subplots()
axes.scatter([1, 2], [3, 4]); axes.imshow([[1, 2]]); axes.set_title("$x < 1$")
figure.savefig(svg := io.StringIO(), format="svg"); plt.close()
display(table, table.groupby(["a", "b"]).size().to_frame().T, SVG(svg.getvalue()))
display(Markdown("# Title\\n**a** < b, [link](https://example.org)"), Math(r"\\frac{{a}}{{b}} < c"))
display(Audio([0, 1], rate=8000), FileLink(pd.__file__), Code("a = 1", language="python"))
display(HTML({ACTIVE!r}))
"""
    with Socket(session) as socket:
        *sent, active = (each["data"] for each in session.run(code)["outputs"])
        *shown, framed = (socket.until("display_data")["content"]["data"] for _ in range(9))
    assert shown == sent
    assert active["text/html"] == ACTIVE
    check_frame(framed["text/html"])


def test_a_written_notebook_has_what_the_kernel_sent(gateway: Gateway, tmp_path: Path) -> None:
    path = tmp_path / "a.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CODE)]), path)
    done = gateway.cli("run", path, "-o", tmp_path / "b.ipynb")
    assert done.returncode == 0, done.stderr
    html, script = nbformat.read(tmp_path / "b.ipynb", 4).cells[0].outputs
    assert html.data["text/html"] == ACTIVE
    assert script.data["application/javascript"] == "run()"
