"""Which tenants may use which templates."""

import nbformat
import pytest
from harness import refusal

CONFIG = """
[template secret]
image = python3
preload =
env.KEY = private
[template mounted]
image = python3
preload =
mount.share = /usr/share/doc
tenants = sales
[template shared]
image = python3
preload =
env.TZ = UTC
tenants = *
"""


@pytest.fixture(scope="module")
def server(module_gateway):
    return module_gateway(config=CONFIG)


def listed(client):
    names = [each["name"] for each in client.call("GET", "/v1/templates")["templates"]]
    assert set(client.call("GET", "/api/kernelspecs")["kernelspecs"]) == set(names)
    return names


def test_a_template_is_open_only_to_its_tenants(server):
    sales, other = server.tenant("sales"), server.tenant("other")
    assert listed(server) == ["python3", "secret", "mounted", "shared"]
    assert listed(sales) == ["python3", "mounted", "shared"]
    assert listed(other) == ["python3", "shared"]
    assert sales.create(template="mounted").value("__import__('os').listdir('/data')") == ["share"]
    before = len(server.sessions())
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1")])
    for name in ("secret", "mounted"):
        refused = refusal(other.post("/v1/sessions", json={"template": name}), 404)
        absent = refusal(other.post("/v1/sessions", json={"template": "absent"}), 404)
        assert refused["message"] == absent["message"].replace("absent", name)
        answers = [
            other.post("/execute", json={"template": name, "code": "1"}),
            other.post("/v1/notebooks/run", json={"notebook": notebook, "template": name}),
            other.post("/api/kernels", json={"name": name}),
            other.get(f"/api/kernelspecs/{name}"),
            other.post("/sandboxes", json={"templateID": name}, headers={"X-API-Key": other.token}),
        ]
        assert [each.status_code for each in answers] == [404] * 5
    assert "secret" not in other.post("/api/kernels", json={"name": "absent"}).text
    assert len(server.sessions()) == before


def test_a_tenant_keeps_what_it_has_of_a_template_that_is_closed(start_gateway):
    gateway = start_gateway(config="[tenant sales]\n[tenant slaes]\nmax_sessions = 1\n")
    sales = gateway.tenant("sales")
    session = sales.create()
    session.run("x = 42")
    session.snapshot(name="kept")
    gateway.flags += ["--tenants", "others"]
    before = len(gateway.log)
    gateway.restart()
    refusal(sales.post("/v1/sessions"), 404)
    assert session.value("x") == sales.create(snapshot="kept").value("x") == 42
    [warning] = [line for line in gateway.log[before:].splitlines() if "tenant.unknown" in line]
    assert "slaes" in warning
