"""docker/compose.yaml and the Dockerfiles of the committed tree, under Docker's own engine.
docs/install.md describes what this shows."""

import contextlib
import json
import secrets
import shutil
from types import SimpleNamespace

import nbformat
import pytest
import requests
from containers import JOB, Docker, Inside, check_job, child_named_cellgate, clone
from frontend import Socket, of_type, printed
from harness import Client, Session, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

CHECKOUT = "/srv/cellgate"


class Project:
    """Calling it runs `docker compose`. Its clients use the published ports."""

    def __init__(self, docker):
        self.docker, self.token = docker, secrets.token_hex(24)
        docker.host.environment["CELLGATE_TOKEN"] = self.token
        self.gateway = Client(SimpleNamespace(address="http://127.0.0.1:8888"), self.token)
        self.lab = Client(SimpleNamespace(address="http://127.0.0.1:8889"), self.token)

    def __call__(self, *arguments):
        return self.docker("compose", "-f", f"{CHECKOUT}/docker/compose.yaml", *arguments)

    def up(self, *flags):
        self("up", "--detach", "--wait", *flags)

    def wait_for_lab(self):
        def answers():
            with contextlib.suppress(requests.ConnectionError):
                return self.lab.get("/api/status").ok

        wait_for(answers, "JupyterLab")

    @property
    def inside(self):
        return Inside(self.docker, self("ps", "--quiet", "gateway").strip(), self.token)


@pytest.fixture(scope="module")
def project():
    with contextlib.ExitStack() as stack:
        docker = Docker(stack)
        checkout = docker.host.root / CHECKOUT[1:]
        shutil.rmtree(checkout, ignore_errors=True)
        clone(checkout)
        made = Project(docker)
        stack.callback(made, "down", "--volumes")
        with docker.host.online():
            made.up("--build")
        yield made


@pytest.fixture
def compose(project):
    with project.docker.host.network():
        project.wait_for_lab()
        yield project
    print(project("logs", "--tail=50"))


def test_the_gateway_runs_a_cell_and_enforces_every_limit(compose):
    with compose.gateway.create() as session:
        check_job(json.dumps(session.run(JOB)))
        with session.fork()[0] as copy:
            assert copy.value("int(frame.n.sum())") == 42
    assert Client(compose.gateway.gateway, None).get("/v1/sessions").status_code == 401
    compose.inside.check_limits()
    assert compose.token not in compose("logs", "gateway")


def test_a_kernel_of_jupyterlab_runs_in_the_gateway(compose):
    lab = compose.lab
    assert "JupyterLab" in lab.get("/lab").text
    assert Client(lab.gateway, None).get("/api/kernels").status_code == 403
    assert lab.post("/api/terminals").status_code == 404
    id = lab.call("POST", "/api/kernels", {"name": "python3"}, 201)["id"]
    with Socket(Session(lab, id), v1=False) as socket:
        answers = socket.run(JOB)
    assert printed(answers) == "42 True\n"
    assert "image/png" in of_type(answers, "display_data")[-1]["data"]
    assert Session(compose.gateway, id).value("int(frame.n.sum())") == 42
    lab.call("DELETE", f"/api/kernels/{id}", status=204)
    assert compose.gateway.get(f"/v1/sessions/{id}").status_code == 404


def test_sessions_outlive_a_crash_and_both_volumes_outlive_down(compose):
    notebook = {"type": "notebook", "content": nbformat.v4.new_notebook()}
    compose.lab.call("PUT", "/api/contents/kept.ipynb", notebook, 201)
    inside = compose.inside

    def down_and_up():
        compose("down")
        compose.up()
        inside.container = compose.inside.container

    inside.check_survival(lambda inside: child_named_cellgate(inside, 1), down_and_up)
    compose.wait_for_lab()
    compose.lab.call("GET", "/api/contents/kept.ipynb")


def test_a_recipe_can_be_built_in_the_container(project):
    with project.docker.host.online():
        project("exec", "-T", "gateway", "cellgate", "image", "build", "bash")
    assert "bash" in project.inside("cellgate", "image", "list")


def test_an_image_from_the_kernel_dockerfile_runs_a_cell(project):
    docker, inside = project.docker, project.inside
    with docker.host.online():
        docker("build", "-f", f"{CHECKOUT}/docker/Dockerfile.kernel", "-t", "kernel", CHECKOUT)
    script = "docker save kernel | docker exec -i $0 cellgate image import python3 -"
    docker.host("bash", "-o", "pipefail", "-c", script, inside.container)
    project("restart", "gateway")
    inside.wait()
    check_job(inside("cellgate", "exec", "--json", "-c", JOB))
    # The image that it replaces has no apt.
    inside("cellgate", "exec", "-c", "open('/usr/bin/apt-get')")
