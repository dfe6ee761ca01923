"""Runs the core of the end-to-end suite, unchanged, behind the cluster's Service, and the tests of
this folder after it."""

import importlib

import pytest
from cluster import Deployment, get
from harness import Gateway, wait_for
from node import kubectl

# The modules of tests/e2e. Left out are the tests that start a gateway of their own, and these.
CORE = {
    "test_cells": [],
    "test_commands": ["commands_follow_the_sandbox"],  # It hibernates.
    "test_files": [
        "links_and_fifos",  # It expects a FIFO to be invisible, as it is from a host.
        "disk_mb_caps",  # The cluster evicts instead.
        "the_workspace_survives",  # It hibernates.
        "memory_stays_flat",  # It reads the gateway's /proc.
        "five_gibibytes",
    ],
    "test_isolation": [],
    "test_jupyter_rest": [],
    "test_jupyter_websocket": ["a_socket_lasts_through_pause"],
    "test_notebooks": ["an_export_follows_a_fork"],
}


class Borrowed(pytest.Module):
    def _getobj(self):
        pytest.register_assert_rewrite(self.name)
        return importlib.import_module(self.name)

    def collect(self):
        left_out = tuple(f"test_{name}" for name in CORE[self.name])
        return [
            test
            for test in super().collect()
            if "start_gateway" not in test.fixturenames and not test.name.startswith(left_out)
        ]


class Core(pytest.File):
    def collect(self):
        for name in CORE:
            yield Borrowed.from_parent(
                self, name=name, path=self.path, nodeid=f"{self.nodeid}::{name}"
            )


def pytest_collect_file(file_path, parent):
    return Core.from_parent(parent, path=file_path) if file_path.name == "conftest.py" else None


@pytest.fixture(scope="session")
def gateway():
    made = Deployment()
    made.replicas()
    yield made
    Gateway.clear(made)

    def only_the_pool():
        left = get("pods,pvc", "-l", "cellgate/state!=spare")["items"]
        return not left and "cellgate-session-" not in kubectl(
            "get", "secrets", "-ncellgate-sessions"
        )

    wait_for(only_the_pool, "the sessions' objects to go")


@pytest.fixture
def session(gateway):
    with gateway.create() as made:
        yield made


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        log = kubectl(
            "logs", "-ncellgate", "-lapp.kubernetes.io/name=cellgate", "--tail=15", check=False
        )
        report.sections.append(("the replicas' logs", log))
    return report
