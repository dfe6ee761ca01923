"""JupyterLab's own library, and JupyterLab itself in a browser."""

import re
import subprocess

import pytest
from harness import ROOT, WAIT_S, wait_for
from lab import browser_page, jupyterlab, photograph
from playwright.sync_api import expect

pytestmark = pytest.mark.client

CELLS = [
    "import pandas as pd\n\n"
    'sales = pd.DataFrame({"month": ["Jan", "Feb", "Mar"], "units": [120, 180, 150]})\nsales',
    'sales.plot.bar(x="month", rot=0, figsize=(6, 1.8));',
    'print("Hello,", input("Your name: "))',
    "from ipywidgets import interact\n\ninteract(lambda price: price * 450, price=(0, 10));",
    "print('spinning', flush=True)\nwhile True: pass",
    "",
]


@pytest.mark.parametrize("framing", ["v1", "legacy"])
def test_jupyterlab_services(gateway, framing):
    done = subprocess.run(
        ["node", ROOT / "tests/node/services.js", framing],
        env=gateway.environment,
        capture_output=True,
        text=True,
        timeout=WAIT_S,
    )
    assert done.stdout.endswith("all passed\n"), done.stdout + done.stderr


def test_jupyterlab_in_a_browser(gateway, tmp_path):
    tenant = gateway.tenant("jupyterlab")
    with jupyterlab(tenant, tmp_path, CELLS) as url, browser_page() as page:
        cells = page.locator(".jp-Notebook .jp-CodeCell")
        idle = page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]")

        def run(index):
            cells.nth(index).locator(".cm-content").click()
            page.keyboard.press("Control+Enter")
            return cells.nth(index).locator(".jp-Cell-outputArea")

        page.goto(url)
        (session,) = wait_for(tenant.sessions, "a kernel")
        expect(page.locator(".jp-Toolbar-kernelName")).to_contain_text("Python 3")
        expect(idle).to_be_attached()
        expect(run(0).locator("table.dataframe")).to_contain_text("180")
        expect(run(1).locator("img[src^='data:image/png']")).to_be_visible()

        greeting = run(2)
        greeting.locator(".jp-Stdin-input").fill("world")
        page.keyboard.press("Enter")
        expect(greeting).to_contain_text("Hello, world")

        widget = run(3)
        expect(widget).to_contain_text("2250")
        widget.locator(".noUi-handle").press("ArrowRight")
        expect(widget).to_contain_text("2700")
        photograph(page, "jupyterlab")

        spinning = run(4)
        expect(spinning).to_contain_text("spinning")
        page.locator("[data-command='notebook:interrupt-kernel']").first.click()
        expect(spinning).to_contain_text("KeyboardInterrupt")

        session.run("set_by_an_agent = 6 * 7")
        last = cells.nth(5).locator(".cm-content")
        last.click()
        page.keyboard.type("set_by")
        page.keyboard.press("Tab")
        expect(
            page.locator(".jp-Completer-item").or_(last.get_by_text("an_agent")).first
        ).to_be_visible()
        if "an_agent" not in last.inner_text():
            page.keyboard.press("Enter")
        expect(last).to_have_text("set_by_an_agent")
        expect(run(5)).to_contain_text("42")

        page.locator("[data-command='notebook:restart-kernel']").first.click()
        with page.expect_response(re.compile(r"/restart")) as restart:
            page.locator(".jp-Dialog .jp-mod-accept").click()
        assert restart.value.ok
        expect(idle).to_be_attached()
        expect(run(5)).to_contain_text("NameError")
        expect(page.locator(".jp-Dialog")).to_have_count(0)
        session.delete()
