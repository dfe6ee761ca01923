"""A session's pod: how it is confined, and what the caller learns when it fails."""

import json
import socket
import subprocess
import threading
from http.server import ThreadingHTTPServer

import images
import pytest
from cluster import SESSIONS, exists, get, pod_of
from harness import Gateway, at_once, refusal, wait_for
from node import ADDRESS, add_volume, kubectl
from test_files import MIB, entries, open_request
from test_network import Handler

GATEWAY = "system:serviceaccount:cellgate:cellgate"


@pytest.fixture(scope="module")
def light(gateway):
    with gateway.create(template="light", limits={"memory_mb": 600, "cpus": 0.75}) as made:
        yield made


def test_the_pod_is_confined_and_has_the_sessions_limits(light):
    spec = get("pod", pod_of(light))["spec"]
    assert spec["runtimeClassName"] == "gvisor" and not spec["automountServiceAccountToken"]
    assert spec["containers"][0]["resources"]["limits"] == {"memory": "600Mi", "cpu": "750m"}
    seen = light.run(
        "import os; os.system('cat /proc/*/environ /proc/*/cmdline; ls /run/secrets');"
    )
    assert "cellgate_agent" in seen["stdout"]
    assert "CELLGATE_POD_LOCK" not in seen["stdout"] and "kubernetes" not in seen["stdout"].lower()


def test_code_cannot_uncover_the_pods_own_files(light):
    """They are its first process, and a file on the node that no limit counts."""
    code = """if True:
        import ctypes, os
        libc = ctypes.CDLL(None)
        assert libc.unshare(0x10000000) == libc.unshare(0x20000) == -1  # A user's, and mounts.
        print([libc.umount2(path, 2) for path in (b"/proc", b"/dev/shm", b"/dev/termination-log")])
        with open("/dev/termination-log", "w") as log:
            log.write("x" * 9999)
        print(os.path.getsize("/dev/termination-log"))
    """
    light.upload("uncover.py", code)
    result = light.act("commands", command="python3 uncover.py")
    assert result["stdout"] == "[-1, -1, -1]\n0\n", result["stderr"]


def test_links_and_fifos_lead_nowhere_else_in_the_pod(gateway, light):
    light.upload("real/file", b"inside")
    links = "ln -s /proc/self own; ln -s ../../proc/self climb; ln -s /workspace/real good"
    light.act("commands", command=f"{links}; mkfifo pipe")
    assert light.download("good/file") == b"inside"
    for path in ("own/environ", "climb/environ"):
        for method in ("GET", "PUT", "DELETE"):
            response = gateway.request(method, f"{light.path}/files/{path}")
            assert refusal(response, 403)["code"] == "outside_workspace"
    assert gateway.get(f"{light.path}/files/pipe", timeout=30).status_code in (404, 409)


@pytest.mark.parametrize("framing", ["Content-Length: 9000000", "Transfer-Encoding: chunked"])
def test_a_broken_upload_leaves_the_old_file_in_the_pod(light, framing):
    def names():
        """gVisor has no unnamed files, so an upload has a name of its own until it is whole."""
        return light.value("__import__('os').listdir('atomic')")

    light.upload("atomic/file", b"old")
    with open_request(light, "PUT", "atomic/file", framing) as connection:
        connection.sendall(b"800000\r\n" + bytes(3 * MIB))
        wait_for(lambda: len(names()) == 2, "the upload to begin")
        assert light.download("atomic/file") == b"old"
    wait_for(lambda: names() == ["file"], "the upload to be dropped")
    assert light.download("atomic/file") == b"old"
    assert list(entries(light, "atomic")) == ["file"]


def test_the_pod_serves_no_caller_without_its_key(light):
    light.run("kept = 1")
    address = get("pod", pod_of(light))["status"]["podIP"]
    with socket.create_connection((address, 7471), 60) as caller:
        caller.sendall(b"cellgate sealed 1\n" + bytes([9] * 32) + bytes([48, 0]) + bytes(64))
        assert len(caller.makefile("rb").read()) == 32
    assert light.value("kept") == 1


def test_the_gateway_can_run_no_pod_outside_gvisor_and_read_no_other_secret(light):
    pod = get("pod", pod_of(light))
    for member in ("runtimeClassName", "nodeName"):
        del pod["spec"][member]
    draft = json.dumps({**pod, "metadata": {"name": "plain", "namespace": SESSIONS}})
    command = ["kubectl", "create", "-f-", "--dry-run=server", "--as", GATEWAY]
    assert (
        "must run under gVisor"
        in subprocess.run(command, input=draft, capture_output=True, text=True).stderr
    )
    for asked in (
        "get secrets -ncellgate",
        "create pods -ndefault",
        f"create pods --subresource=exec -n{SESSIONS}",
    ):
        assert kubectl("auth", "can-i", "--as", GATEWAY, *asked.split(), check=False) == "no\n"


def test_the_only_way_out_is_the_proxy(gateway):
    with (
        ThreadingHTTPServer((ADDRESS, 8080), Handler) as site,
        gateway.create(template="online") as session,
    ):
        site.seen = []
        threading.Thread(target=site.serve_forever, daemon=True).start()
        session.run("import socket, urllib.request as web")
        assert (
            session.value(f"web.urlopen('http://{ADDRESS}:8080/hello').read().decode()") == "hello"
        )
        assert "403" in session.execute(f"web.urlopen('http://{ADDRESS}:8081/')")["error"]["evalue"]
        direct = session.execute(f"socket.create_connection(('{ADDRESS}', 8080), 10)")
        assert "unreachable" in direct["error"]["evalue"] or "No route" in direct["error"]["evalue"]
        site.shutdown()


@pytest.mark.parametrize("action", ["hibernate", "fork", "snapshots", "pause"])
def test_what_a_pod_cannot_do_is_refused(gateway, light, action):
    error = refusal(gateway.post(f"{light.path}/{action}", json={}), 501)
    assert "not supported by this runtime" in error["message"]
    assert gateway.call("GET", "/v1/info")["runtime"] == "kubernetes"


def test_a_spare_pod_is_claimed_once(gateway):
    wait_for(lambda: Gateway.template(gateway)["pool"]["ready"] == 2, "the pool")
    pods = get("pods", "-l", "cellgate/state=spare")["items"]
    taken, free = (
        pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]
    )
    kubectl("label", "-n", SESSIONS, "pod", taken, "--overwrite", "cellgate/state=claimed")
    sessions = at_once(lambda _: gateway.create(), range(3))
    names = set(map(pod_of, sessions))
    assert len(names) == 3 and free in names and taken not in names
    assert get("pod", free)["metadata"]["labels"]["cellgate/state"] == "claimed"
    at_once(lambda session: session.delete(), sessions)
    wait_for(lambda: not exists("pod", taken, *names), "the pods to go")


def test_an_image_that_cannot_be_pulled_is_the_reason(gateway):
    wait_for(lambda: Gateway.template(gateway, "unpullable")["ready"], "the image to be read")
    images.ctr_images("remove", images.UNPULLABLE)
    try:
        response = gateway.post("/v1/sessions", json={"template": "unpullable"})
    finally:
        images.add_unpullable()
    message = refusal(response, 503)["message"]
    assert "ImagePull" in message and "missing:test" in message


def test_a_pod_that_fits_nowhere_is_the_reason(gateway):
    kubectl("cordon", "node")
    try:
        message = refusal(gateway.post("/v1/sessions", json={"template": "light"}), 503)["message"]
    finally:
        kubectl("uncordon", "node")
    assert "cannot be scheduled" in message and "0/1 nodes are available" in message


def test_running_out_of_memory_is_the_reason_and_keeps_the_files(gateway):
    with gateway.create(template="light", limits={"memory_mb": 300}) as session:
        session.upload("kept", b"yes")
        # The pod closes no connection, and the gateway must not wait a minute for its silence.
        result = session.execute("hoard = [b'x' * 2**24 for _ in range(64)]", timeout=30)
        assert result["status"] == "died"
        assert "out of memory: limit 300Mi" in session.describe()["exit_reason"]
        assert session.value("open('kept').read()") == "yes"


def test_a_workspace_above_its_limit_evicts_the_pod(gateway):
    with gateway.create(template="light", limits={"disk_mb": 5}) as session:
        session.run("open('large', 'wb').write(b'x' * 2**24)")
        session.wait_for_state("dead")
        assert "Evicted" in session.describe()["exit_reason"]
        assert session.execute("1")["state_lost"]


def test_a_killed_pod_is_told_of_and_replaced(gateway, session, light):
    cell = session.begin("import time; time.sleep(600)")
    kubectl("delete", "-n", SESSIONS, "pod", pod_of(session), "--force")
    assert session.finish(cell)["status"] == "died"
    assert "the pod was deleted" in session.describe()["exit_reason"]
    assert session.value("6 * 7") == light.value("6 * 7") == 42


def test_a_claim_keeps_the_workspace_through_an_eviction(gateway):
    add_volume(
        f"durable-{len(get('pv')['items'])}",
        accessModes=["ReadWriteOnce"],
        storageClassName="durable",
    )
    with gateway.create(template="durable") as session:
        session.upload("kept", b"yes")
        pod = pod_of(session)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        kubectl(
            "create",
            "-f-",
            f"--raw=/api/v1/namespaces/{SESSIONS}/pods/{pod}/eviction",
            input=eviction,
        )
        session.wait_for_state("dead")
        assert "the pod was evicted" in session.describe()["exit_reason"]
        assert session.download("kept") == b"yes"
    wait_for(lambda: not exists("pvc", pod), "the claim to go")
