"""The deployed gateway and its objects, as the tests see them."""

import json
import os
import signal
import subprocess

import requests
from harness import Client, wait_for
from node import WORK, kubectl

SESSIONS = "cellgate-sessions"


def get(*arguments, namespace=SESSIONS):
    return json.loads(kubectl("get", "-ojson", "-n", namespace, *arguments))


def exists(*arguments, namespace=SESSIONS):
    return bool(kubectl("get", "-oname", "--ignore-not-found", "-n", namespace, *arguments))


def record_of(session, namespace=SESSIONS):
    template = "-ogo-template={{.data.json | base64decode}}"
    text = kubectl("get", "-n", namespace, "secret", f"cellgate-session-{session.id}", template)
    return json.loads(text)["record"]


def pod_of(session, namespace=SESSIONS):
    return f"cellgate-{record_of(session, namespace)['volume']}"


class Replica(Client):
    def __init__(self, pod, token):
        super().__init__(self, token)
        self.name, self.ip = pod["metadata"]["name"], pod["status"]["podIP"]
        self.address = f"http://{self.ip}:8888"
        self.container = pod["status"]["containerStatuses"][0]["containerID"].split("//")[1]

    def signal(self, number):
        command = ["ctr", "-n", "k8s.io", "tasks", "kill", "-s", str(int(number)), self.container]
        subprocess.run(command, check=True)

    def lose(self):
        """As with its node: it has no time to give up the Lease, and does not come back."""
        self.signal(signal.SIGSTOP)
        kubectl("delete", "pod", "-n", "cellgate", self.name, "--force", "--wait=false")
        self.signal(signal.SIGKILL)


class Deployment(Client):
    """The administrator's client of the Service."""

    def __init__(self):
        super().__init__(self, (WORK / "token").read_text())
        service = get("service", "cellgate", namespace="cellgate")
        self.address = f"http://{service['spec']['clusterIP']}:8888"
        self.folder = WORK / "files"
        os.makedirs(self.folder, exist_ok=True)

    def replicas(self):
        """The leader and the other one, once both serve."""

        def both():
            self.http.close()
            pods = get("pods", namespace="cellgate")["items"]
            holder = get("lease", "cellgate")["spec"].get("holderIdentity", "").split(" ")[0]
            statuses = [pod["status"].get("containerStatuses", [{}])[0] for pod in pods]
            if len(pods) != 2 or not all(status.get("ready") for status in statuses):
                return None
            found = sorted((Replica(pod, self.token) for pod in pods), key=lambda r: r.ip != holder)
            return found[0].ip == holder and all(map(answers, [*found, self])) and found

        return wait_for(both, "two replicas")


def answers(client):
    try:
        return client.get("/healthz", timeout=5).ok
    except requests.RequestException:
        return False
