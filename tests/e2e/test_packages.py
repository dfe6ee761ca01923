"""cellgate as users get it: from a clone, and from a Debian package. It takes the committed
tree, and the packages of tests/packages-slow.txt. docs/install.md describes what this shows."""

import contextlib
import json
import re
import shutil

import pytest
import yaml
from containers import Podman, run
from harness import ROOT, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

COMPOSE = ROOT / "docker/compose.yaml"
JOB = """import os, pandas as pd
frame = pd.DataFrame({'n': [20, 22]}); frame.plot()
print(frame.n.sum(), 'gVisor' in os.popen('dmesg').read())"""
GREEDY = "x = b'x' * (600 << 20)"
INSTALL = "RUN apt-get update && apt-get install -y --no-install-recommends"


def grants():
    """What compose.yaml grants the gateway, as flags."""
    service = yaml.safe_load(COMPOSE.read_text())["services"]["gateway"]
    keys = dict(cap_drop="cap-drop", cap_add="cap-add", devices="device")
    keys |= dict(device_cgroup_rules="device-cgroup-rule", security_opt="security-opt")
    flags = [f"--{flag}={value}" for key, flag in keys.items() for value in service[key]]
    return [*flags, f"--cgroupns={service['cgroup']}"]


def check_job(output):
    result = json.loads(output)
    assert result["stdout"] == "42 True\n" and "image/png" in result["outputs"][-1]["data"]


@pytest.fixture(scope="module")
def podman():
    with contextlib.ExitStack() as stack:
        yield Podman(stack)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with an installed tree and the packages, whose checkout is no longer there."""
    folder = tmp_path_factory.mktemp("built")
    clone, build = folder / "clone", folder / "clone/build"
    run("git", "-c", "safe.directory=*", "clone", "--depth=1", f"file://{ROOT}", clone)
    run("cmake", "-G", "Ninja", "-S", clone, "-B", build, "-DCELLGATE_TESTS=OFF")
    run("ninja", "-C", build, "package")
    run("cmake", "--install", build, "--prefix", folder / "prefix")
    (folder / "debs").mkdir()
    for package in build.glob("*.deb"):
        shutil.move(package, folder / "debs")
    shutil.rmtree(clone)
    return folder


def test_a_clone_installs_and_runs_without_its_checkout(built, start_gateway):
    gateway = start_gateway(prepared=False, started=False)
    gateway.program = built / "prefix/bin/cellgate"
    options = dict(env=gateway.start().environment, cwd="/")
    check_job(run(gateway.program, "exec", "--json", "-c", JOB, **options))


@pytest.fixture(scope="module")
def debian(podman, built):
    """The minimal root with the package, what it declares, and the image that it then builds."""
    recipe = built / "debs/Dockerfile"
    recipe.write_text(
        f"ARG BASE\nFROM $BASE\nCOPY *.deb /\n{INSTALL} /cellgate_*.deb\n"
        "RUN cellgate image build python3\n"
    )
    podman.build("packaged", recipe.parent, recipe)
    return "packaged"


def test_the_package_declares_all_that_it_needs(podman, debian):
    script = """cellgate serve --listen 127.0.0.1:0 --pool 0 >/greeting &
        until grep -q listening /greeting; do kill -0 $!; sleep 0.1; done
        export CELLGATE_URL=$(sed -n 's/.*listening on //p' /greeting)
        CELLGATE_TOKEN=secret cellgate exec --json -c "$0"; kill $!; wait $!"""
    flags = ["--rm", "--network=none", "--env=CELLGATE_TOKEN=secret", *grants()]
    check_job(podman("run", *flags, debian, "bash", "-ec", script, JOB))
    script = "dpkg --purge cellgate && ! test -e /etc/cellgate.ini && ls /var/lib/cellgate"
    assert "images" in podman("run", "--rm", "--network=none", debian, "sh", "-c", script)


class Inside:
    """A gateway that a container runs on its own loopback."""

    def __init__(self, podman, container, token):
        self.podman, self.container, self.token = podman, container, token

    def __call__(self, *command):
        variables = ["--env=CELLGATE_URL=http://127.0.0.1:8888", f"-eCELLGATE_TOKEN={self.token}"]
        return self.podman("exec", *variables, self.container, *command)

    def succeeds(self, *command):
        with contextlib.suppress(AssertionError):
            return self(*command) or True

    def wait(self):
        wait_for(lambda: self.succeeds("cellgate", "ls"), "the gateway")

    def cell(self, session, code):
        return self("cellgate", "exec", "-s", session, "-c", code)

    def check_limits(self):
        check_job(self("cellgate", "exec", "--json", "-c", JOB))
        header = f"Authorization: Bearer {self.token}"
        info = json.loads(self("curl", "-sH", header, "http://127.0.0.1:8888/v1/info"))
        assert all(info["limits"].values()) and not info["warnings"], info
        script = 'cellgate exec --memory-mb 256 -c "$0" 2>&1; echo $?'
        assert re.search(r"out of memory.*\n137\n$", self("sh", "-c", script, GREEDY))

    def check_survival(self, gateway_pid, restart):
        session = self("cellgate", "new").strip()
        self.cell(session, "x = 42; open('kept', 'w').write('file');")
        assert "cellgate" in self("stat", "-c", "%U", f"/proc/{gateway_pid(self)}")
        self("bash", "-c", f"kill -KILL {gateway_pid(self)}")
        self.wait()
        assert self.cell(session, "x") == "42\n"
        restart()
        self.wait()
        assert "hibernated" in self("cellgate", "ls")
        assert self.cell(session, "print(x, open('kept').read())") == "42 file\n"


def child_named_cellgate(inside, parent):
    children = inside("cat", f"/proc/{parent}/task/{parent}/children").split()
    return next(
        pid for pid in children if inside.succeeds("cat", f"/proc/{pid}/comm") == "cellgate\n"
    )


def test_the_service_under_systemd(podman, debian, built):
    recipe = built / "debs/Dockerfile.systemd"
    recipe.write_text(
        f"FROM {debian}\n{INSTALL} curl systemd /libkernelproto-dev_*.deb\n"
        "RUN systemctl mask systemd-sysctl systemd-binfmt systemd-modules-load getty.target"
        " && systemctl enable cellgate\n"
    )
    podman.build("service", recipe.parent, recipe)
    # The unit is to take privileges away, so its container starts with more than it needs.
    flags = [flag for flag in grants() if not flag.startswith(("--cap-drop", "--security-opt=no-"))]
    boot = """for each in $(findmnt -lnt cgroup,cgroup2 -o TARGET); do
            mount -o remount,bind,rw $each
        done
        exec /lib/systemd/systemd SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"""
    flags += ["--detach", "--network=none", "--tmpfs=/run", "service", "sh", "-ec", boot]
    inside = Inside(podman, podman("run", *flags).strip(), "")
    token_file = "/var/lib/cellgate/state/gateway/token"
    inside.token = wait_for(lambda: inside.succeeds("cat", token_file), "the token").strip()
    inside.wait()
    inside("systemd-analyze", "verify", "--man=no", "cellgate.service")
    inside.check_limits()

    def gateway_pid(inside):
        main = inside("systemctl", "show", "--value", "-p", "MainPID", "cellgate").strip()
        return child_named_cellgate(inside, main)

    inside.check_survival(gateway_pid, lambda: inside("systemctl", "restart", "cellgate"))
    log = inside("journalctl", "-u", "cellgate")
    assert "died of signal 9" in log and inside.token not in log
    inside("apt-get", "remove", "-y", "cellgate")
    assert not inside.succeeds("sh", "-c", "grep -E 'cellgate|^exe$' /proc/[0-9]*/comm")
