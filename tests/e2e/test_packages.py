"""cellgate as users get it: from a clone, and from a Debian package. It takes the committed
tree, and the packages of tests/packages-slow.txt. docs/install.md describes what this shows."""

import contextlib
import shutil

import pytest
import yaml
from containers import JOB, Inside, Podman, check_job, child_named_cellgate, clone, run
from harness import ROOT, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

COMPOSE = ROOT / "docker/compose.yaml"
INSTALL = "RUN apt-get update && apt-get install -y --no-install-recommends"


def grants():
    """What compose.yaml grants the gateway, as flags."""
    service = yaml.safe_load(COMPOSE.read_text())["services"]["gateway"]
    keys = dict(cap_drop="cap-drop", cap_add="cap-add", devices="device")
    keys |= dict(device_cgroup_rules="device-cgroup-rule", security_opt="security-opt")
    flags = [f"--{flag}={value}" for key, flag in keys.items() for value in service[key]]
    return [*flags, f"--cgroupns={service['cgroup']}"]


@pytest.fixture(scope="module")
def podman():
    with contextlib.ExitStack() as stack:
        yield Podman(stack)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with an installed tree and the packages, whose checkout is no longer there."""
    folder = tmp_path_factory.mktemp("built")
    source, build = folder / "clone", folder / "clone/build"
    clone(source)
    run("cmake", "-G", "Ninja", "-S", source, "-B", build, "-DCELLGATE_TESTS=OFF")
    run("ninja", "-C", build, "package")
    run("cmake", "--install", build, "--prefix", folder / "prefix")
    (folder / "debs").mkdir()
    for package in build.glob("*.deb"):
        shutil.move(package, folder / "debs")
    shutil.rmtree(source)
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
    # It has to run in any image, so it may load no library.
    script = "ldd /usr/libexec/cellgate-pod; ! /usr/libexec/cellgate-pod 2>&1"
    said = podman("run", "--rm", "--network=none", debian, "sh", "-c", script)
    assert "statically linked" in said and "only the gateway starts this program" in said
    script = "dpkg --purge cellgate && ! test -e /etc/cellgate.ini && ls /var/lib/cellgate"
    assert "images" in podman("run", "--rm", "--network=none", debian, "sh", "-c", script)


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

    # dpkg takes the steps of an upgrade for the same version too.
    session = inside("cellgate", "new").strip()
    inside.cell(session, "y = 7")
    before = gateway_pid(inside)
    inside("sh", "-ec", "echo '# mine' >>/etc/cellgate.ini; dpkg --install /cellgate_*.deb")
    inside.wait()
    assert gateway_pid(inside) != before and inside.cell(session, "y") == "7\n"
    assert "# mine" in inside("cat", "/etc/cellgate.ini")

    inside("apt-get", "remove", "-y", "cellgate")
    assert not inside.succeeds("sh", "-c", "grep -E 'cellgate|^exe$' /proc/[0-9]*/comm")
