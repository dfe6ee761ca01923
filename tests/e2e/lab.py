"""JupyterLab in a browser. CELLGATE_SCREENSHOTS names a folder that gets pictures of it."""

import contextlib
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import nbformat
from frontend import jupyter_environment, running
from harness import WAIT_S, Client, clean_environment, wait_for
from playwright.sync_api import Page, expect, sync_playwright

BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")
SETTINGS = {
    "apputils-extension/notification": '{"fetchNews": "false"}',
    "completer-extension/manager": f'{{"providerTimeout": {WAIT_S * 1000}}}',
}


@contextlib.contextmanager
def jupyterlab(
    client: Client, folder: Path, cells: list[str], template: str = "python3"
) -> Iterator[str]:
    """Gives the URL of a notebook with these cells, behind --gateway-url."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in cells])
    notebook.metadata.kernelspec = {"name": template, "display_name": "Python 3"}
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

        def address() -> re.Match[str] | None:
            assert lab.poll() is None
            return re.search(r"http://127\.0\.0\.1:[1-9]\d*/", log.read_text())

        try:
            yield f"{wait_for(address, 'JupyterLab')[0]}lab/tree/sales.ipynb?token={token}"
        finally:
            print(log.read_text())


@contextlib.contextmanager
def browser_page() -> Iterator[Page]:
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


def photograph(page: Page, name: str) -> None:
    if folder := os.environ.get("CELLGATE_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")
