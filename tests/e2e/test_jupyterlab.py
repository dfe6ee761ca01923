"""JupyterLab's own library, and JupyterLab itself in a browser.

CELLGATE_SCREENSHOTS names a folder that gets pictures of the browser.
"""

import contextlib
import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from frontend import jupyter_environment, running
from harness import ROOT, WAIT_S, clean_environment, wait_for
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.client

BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")
SETTINGS = {
    "apputils-extension/notification": '{"fetchNews": "false"}',
    "completer-extension/manager": f'{{"providerTimeout": {WAIT_S * 1000}}}',
}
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


@contextlib.contextmanager
def jupyterlab(client, folder):
    """Gives the URL of a notebook."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in CELLS])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    (folder / "work").mkdir()
    nbformat.write(notebook, folder / "work/sales.ipynb")
    token, log = secrets.token_hex(16), folder / "log"
    env = clean_environment() | jupyter_environment(folder)
    env |= {"JUPYTER_GATEWAY_AUTH_TOKEN": client.token, "JUPYTER_TOKEN": token}
    command = [sys.executable, "-m", "jupyterlab", f"--gateway-url={client.url}"]
    command += ["--ip=127.0.0.1", "--port=0", "--no-browser", "--allow-root"]
    # Otherwise it would ask the internet for news, updates and extensions.
    command += [
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    for name, text in SETTINGS.items():
        path = folder / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(text)
    with open(log, "w") as out, running(command, cwd=folder / "work", env=env, stderr=out) as lab:

        def address():
            assert lab.poll() is None
            return re.search(r"http://127\.0\.0\.1:[1-9]\d*/", log.read_text())

        try:
            yield f"{wait_for(address, 'JupyterLab')[0]}lab/tree/sales.ipynb?token={token}"
        finally:
            print(log.read_text())


@contextlib.contextmanager
def browser_page():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    assert program, f"Install one of {BROWSERS}."
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[only_loopback])
        page = browser.new_page(viewport={"width": 1100, "height": 1000})
        page.set_default_timeout(WAIT_S * 1000)
        expect.set_options(timeout=WAIT_S * 1000)
        try:
            yield page
        finally:
            photograph(page, "last")
            browser.close()


def photograph(page, name):
    if folder := os.environ.get("CELLGATE_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def test_jupyterlab_in_a_browser(gateway, tmp_path):
    tenant = gateway.tenant("jupyterlab")
    with jupyterlab(tenant, tmp_path) as url, browser_page() as page:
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
