"""Starts the control plane and the node, and applies the manifests. confine.sh runs this."""

import json
import os
import secrets
import subprocess
from pathlib import Path

import images
from harness import ROOT, wait_for

WORK = Path(os.environ["CELLGATE_CLUSTER"])
ADDRESS = "10.200.0.1"
START_S = 600

CONTAINERD = f"""
version = 2
root = "{WORK}/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "{WORK}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{WORK}/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc.options]
BinaryName = "{ROOT}/tests/cluster/runsc-adapter"
"""

NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipam": {
                "type": "host-local",
                "subnet": "10.201.0.0/24",
                "routes": [{"dst": "0.0.0.0/0"}],
            },
        }
    ],
}

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": ADDRESS,
    "authentication": {"x509": {"clientCAFile": f"{WORK}/tls.crt"}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "volumePluginDir": f"{WORK}/volume-plugins",
    "resolvConf": "",
    "failSwapOn": False,
    "oomScoreAdj": 0,
    # The disk is shared with the machine, and the images cannot be pulled again.
    "evictionHard": {"memory.available": "100Mi"},
    "imageGCHighThresholdPercent": 100,
    "volumeStatsAggPeriod": "5s",
}


def kubectl(*arguments, **options):
    """Returns what it prints. An `input` is sent as JSON."""
    data = json.dumps(options.pop("input", None))
    done = subprocess.run(
        ["kubectl", *map(str, arguments)], input=data, capture_output=True, text=True
    )
    assert done.returncode == 0 or not options.get("check", True), done.stderr
    return done.stdout


def apply(kind, name, api="v1", namespace=None, **members):
    metadata = {"name": name, "namespace": namespace} | members.pop("metadata", {})
    kubectl(
        "apply", "-f-", input={"apiVersion": api, "kind": kind, "metadata": metadata, **members}
    )


def start(command):
    words = command.split()
    with open(WORK / f"{words[0]}.log", "w") as log:
        subprocess.Popen(words, cwd=WORK, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def make_credentials():
    """One certificate is the authority, the server's, and the signer of service accounts."""
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=cluster -keyout tls.key -out tls.crt "
        f"-addext subjectAltName=IP:{ADDRESS},IP:10.202.0.1,IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=WORK, check=True, capture_output=True)
    token = secrets.token_hex(16)
    (WORK / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = [f"--server=https://{ADDRESS}:6443", f"--certificate-authority={WORK}/tls.crt"]
    kubectl("config", "set-cluster", "test", *server)
    kubectl("config", "set-credentials", "admin", f"--token={token}")
    kubectl("config", "set-context", "test", "--cluster=test", "--user=admin")
    kubectl("config", "use-context", "test")


def start_control_plane():
    start("etcd --data-dir /run/etcd")
    start(
        f"kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address={ADDRESS} "
        "--service-cluster-ip-range=10.202.0.0/24 --authorization-mode=RBAC "
        "--token-auth-file=tokens.csv --tls-cert-file=tls.crt --tls-private-key-file=tls.key "
        "--kubelet-client-certificate=tls.crt --kubelet-client-key=tls.key "
        "--kubelet-preferred-address-types=InternalIP --service-account-issuer=https://cluster "
        "--service-account-key-file=tls.crt --service-account-signing-key-file=tls.key"
    )
    wait_for(lambda: kubectl("get", "--raw=/readyz", check=False), "the API server", START_S)
    alone = "--kubeconfig=admin.conf --leader-elect=false --secure-port=0"
    start(f"kube-scheduler {alone}")
    start(
        f"kube-controller-manager {alone} --root-ca-file=tls.crt --flex-volume-plugin-dir=flex "
        "--service-account-private-key-file=tls.key --node-monitor-grace-period=10m"
    )


def start_node():
    (WORK / "cni").mkdir()
    (WORK / "cni/pods.conflist").write_text(json.dumps(NETWORK))
    (WORK / "containerd.toml").write_text(CONTAINERD)
    (WORK / "kubelet.json").write_text(json.dumps(KUBELET))
    start("containerd --config containerd.toml")
    wait_for(Path("/run/containerd/containerd.sock").exists, "containerd")
    images.load_all(WORK)
    start(
        f"kubelet --config kubelet.json --kubeconfig admin.conf --root-dir {WORK}/kubelet "
        f"--node-ip {ADDRESS}"
    )
    # Zeros leave the machine's connection tracking as it is.
    start(
        "kube-proxy --kubeconfig admin.conf --oom-score-adj=0 --conntrack-max-per-core=0 "
        "--conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0"
    )


def add_volume(name, **spec):
    """Stands in for a provisioner."""
    folder = WORK / "volumes" / name
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    spec = {"capacity": {"storage": "20Gi"}, "hostPath": {"path": str(folder)}} | spec
    apply("PersistentVolume", name, spec=spec)


def deploy():
    apply("RuntimeClass", "gvisor", "node.k8s.io/v1", handler="runsc")
    add_volume("state", accessModes=["ReadWriteMany"])
    kubectl("apply", "-k", ROOT / "tests/cluster/overlay")
    token = secrets.token_hex(16)
    (WORK / "token").write_text(token)
    apply("Secret", "cellgate-token", namespace="cellgate", stringData={"token": token})
    kubectl("-n", "cellgate", "rollout", "status", "deployment/cellgate", f"--timeout={START_S}s")


if __name__ == "__main__":
    print(f"Starting the cluster. Its logs are in {WORK}.", flush=True)
    make_credentials()
    start_control_plane()
    start_node()
    deploy()
