"""/openapi.json says what the gateway does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, clean_environment

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,negative_data_rejection"
)


def test_it_has_exactly_the_routes_of_the_http_door(gateway):
    def unnamed(path):
        return re.sub(r"\{[^}]*\}", "{}", path)

    listing = subprocess.check_output([BUILD / "tools/gateway_tool_routes"], text=True)
    routes = [line.split() for line in listing.splitlines()]
    paths = gateway.call("GET", "/openapi.json")["paths"]
    assert {
        (method.upper(), unnamed(path))
        for path in paths
        for method in paths[path]
        if method not in ("parameters", "head")
    } == {(method, unnamed(path)) for door, method, path, _ in routes if door == "http"}


@pytest.mark.client
def test_schemathesis_finds_no_server_error_and_no_mismatch(start_gateway, tmp_path):
    gateway = start_gateway("--max-sessions", 14)
    session = gateway.create()
    cell = session.run("print(1); display(2); 3")["id"]
    snapshot, spare = (session.snapshot()["id"] for _ in range(2))
    # With real ids, requests get past the 404. The two deletes get things of their own.
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        [parameters]
        "path.id" = "{session.id}"
        "path.eid" = "{cell}"
        "path.snapshot" = "{snapshot}"

        [[operations]]
        include-operation-id = ["deleteSession", "deleteSnapshot"]
        parameters."path.id" = "{gateway.create().id}"
        parameters."path.snapshot" = "{spare}"
        """
    )
    options = f"--checks {CHECKS} --phases fuzzing --max-examples 10 --seed 1 --no-color"
    run = subprocess.run(
        [Path(sys.executable).with_name("schemathesis"), "run", f"{gateway.url}/openapi.json"]
        + ["--header", f"Authorization: Bearer {gateway.token}", *options.split()],
        cwd=tmp_path,
        env=clean_environment(),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-20000:] + run.stderr
    assert session.run("1")["result"] == "1"
