"""The README's first screen, typed by a user with sudo on a minimal Debian that has only git."""

import contextlib
import json
import re

import pytest
from containers import LIMIT_S, Debian, base_archive, clone, run, work_folder
from harness import ROOT, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

ACCOUNT = """useradd --create-home --shell /bin/bash reader
echo 'reader ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/reader
chown -R reader /srv/origin
echo "127.0.0.1 localhost $(hostname)" >/etc/hosts"""


def typed(script):
    return ["su", "--login", "reader", "--command", f"set -eo pipefail\n{script}"]


def json_values(text):
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        text = text[end:]
        yield value


@pytest.fixture
def debian(tmp_path):
    with contextlib.ExitStack() as stack:
        root = tmp_path / "root"
        stack.callback(run, "rm", "-rf", "--one-file-system", root)
        # Every installation has the first two, though they are not essential.
        packages = ["mount", "passwd", "git", "sudo"]
        machine = Debian(stack, base_archive(work_folder(stack)), root, *packages)
        clone(root / "srv/origin")
        machine("sh", "-ec", ACCOUNT)
        yield machine


def test_run_and_the_examples_work_on_a_fresh_machine(debian):
    readme = (ROOT / "README.md").read_text()
    debian(*typed("git clone /srv/origin cellgate"))
    with debian.online():
        gateway, log = debian.start(*typed("cd cellgate && ./run"))

        def greeting():
            assert gateway.poll() is None, log.read_text()[-8000:]
            return re.search(r"^Token: (\S+)\nTry: +(.*)\n", log.read_text(), re.MULTILINE)

        token, suggestion = wait_for(greeting, "the gateway", LIMIT_S).groups()
    assert json.loads(debian(*typed(suggestion)))["outputs"][0]["data"]["text/plain"] == "42"

    paste = f"export CELLGATE_TOKEN={token}\n"
    example = re.search(r"```sh\nexport CELLGATE_TOKEN=.*?\n(.*?)```", readme, re.DOTALL)[1]
    answers = list(json_values(debian(*typed(paste + example))))
    _, read, totals, plot, fork = answers
    assert [each["status"] for each in (read, totals, plot)] == ["ok"] * 3, answers
    assert re.search(r"Oslo +7", totals["outputs"][0]["data"]["text/plain"])
    assert "image/png" in plot["outputs"][-1]["data"]
    assert len(fork["sessions"]) == 1

    def shell(line):
        return debian(*typed(f"{paste}cd cellgate\n{line}"))

    assert shell("build/cellgate exec -c 'print(6 * 7)'") == "42\n"
    cell = dict(cell_type="code", source="6 * 7", metadata={}, outputs=[], execution_count=None)
    notebook = dict(nbformat=4, nbformat_minor=4, metadata={}, cells=[cell])
    (debian.root / "home/reader/cellgate/in.ipynb").write_text(json.dumps(notebook))
    assert '"42"' in shell("build/cellgate run in.ipynb -o out.ipynb && cat out.ipynb")
    shell("build/cellgate kernelspec install && ls ~/.local/share/jupyter/kernels/*/kernel.json")
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
    assert json.loads(shell(f"echo '{request}' | build/cellgate mcp"))["result"] == {}
    header = "Authorization: Bearer $CELLGATE_TOKEN"
    info = json.loads(shell(f'curl -sH "{header}" http://127.0.0.1:8888/v1/info'))
    assert all(info["limits"].values()) and not info["warnings"], info
    shell("sudo build/cellgate doctor")
