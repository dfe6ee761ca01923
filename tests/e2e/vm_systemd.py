"""Cgroups under systemd and cgroup v2. It installs a unit, so only `tests/in-vm --systemd` runs it.
The tests are in a service that is not delegated, as a login's processes are in a scope that is not.
"""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import footprint
import pytest
import requests
from harness import CELLGATE, ROOT, Client, Session, wait_for

SLOW_S = 900


@pytest.fixture(autouse=True)
def in_the_virtual_machine() -> None:
    assert cgroup_of("self").name == "inside.service"


def systemctl(*words: str) -> str:
    return subprocess.check_output(["systemctl", *words], text=True).strip()


def cgroup_of(process: int | str) -> Path:
    return footprint.CGROUPS / footprint.read(f"/proc/{process}/cgroup").strip().split("::/")[1]


def create(client: Client, **fields: object) -> Session:
    """A kernel takes minutes to boot in the emulator."""
    response = client.post("/v1/sessions", json=fields, timeout=SLOW_S)
    assert response.status_code == 201, response.text
    return Session(client, response.json()["id"])


def test_sandboxes_get_a_delegated_scope_that_ends_with_them(start_gateway) -> None:
    gateway = start_gateway("--preload=", "--ephemeral", "--start-timeout", SLOW_S, prepared=False)
    session = create(gateway, limits={"memory_mb": 200})
    (cgroup,) = gateway.footprint.cgroups()
    scope = cgroup.parent
    assert scope.suffix == ".scope"
    assert systemctl("show", "--value", "--property=Delegate", scope.name) == "yes"
    assert "shutdown.target" not in systemctl("show", "--property=Conflicts", scope.name)
    assert cgroup_of(gateway.pid) == cgroup_of("self")

    systemctl("daemon-reload")
    assert (cgroup / "memory.max").read_text() == f"{200 << 20}\n"
    session.delete()
    assert systemctl("is-active", scope.name) == "active"
    gateway.stop()
    wait_for(lambda: not scope.exists(), "the scope to go")


def test_the_packaged_service_keeps_sandboxes_in_its_own_cgroup() -> None:
    for program in (CELLGATE, ROOT / "docker/package/cellgate-supervise"):
        shutil.copy(program, "/usr/local/bin")
    shutil.copy(ROOT / "docker/package/cellgate.service", "/units")
    token = "t" * 32
    settings = (
        f"token = {token}\npool = 0\nstart_timeout = {SLOW_S}\nstate_dir = /var/lib/cellgate/vm"
    )
    Path("/etc/cellgate.ini").write_text(
        f"version = 1\n{settings}\n[template python3]\npreload =\n"
    )
    client = Client(SimpleNamespace(address="http://127.0.0.1:8888"), token)

    def is_ready() -> bool:
        assert systemctl("is-active", "cellgate") == "active"
        try:
            return client.call("GET", "/v1/templates")["templates"][0]["ready"]
        except requests.ConnectionError:
            return False

    systemctl("daemon-reload")
    systemctl("start", "cellgate")
    wait_for(is_ready, "the service", timeout=SLOW_S)
    assert all(client.call("GET", "/v1/info")["limits"].values())
    session = create(client)
    session.run("x = 42")
    service = footprint.CGROUPS / "system.slice/cellgate.service"
    assert {each.parent for each in footprint.CGROUPS.rglob("cellgate-*")} == {service}
    assert len(list(service.glob("cellgate-*"))) > 1
    systemctl("restart", "cellgate")
    wait_for(is_ready, "the service", timeout=SLOW_S)
    assert session.value("x") == 42
    systemctl("stop", "cellgate")
    assert not service.exists()
