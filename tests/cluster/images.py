"""Container images made of local files, as archives that `ctr images import` reads."""

import hashlib
import json
import platform
import re
import shutil
import subprocess

from harness import BUILD

PAUSE = "#include <unistd.h>\nint main(void) { for (;;) pause(); }\n"
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
UNPULLABLE = "127.0.0.1:9/missing:test"


def load(name, root, scratch, **config):
    scratch.mkdir()
    subprocess.run(["tar", "-C", root, "-cf", scratch / "layer.tar", "."], check=True)
    with open(scratch / "layer.tar", "rb") as layer:
        digest = hashlib.file_digest(layer, "sha256").hexdigest()
    description = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Env": [PATH, "LANG=C.UTF-8"], **config},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [f"{name}:test"]}]
    (scratch / "config.json").write_text(json.dumps(description))
    (scratch / "manifest.json").write_text(json.dumps(manifest))
    script = "tar -c config.json layer.tar manifest.json | ctr -n k8s.io images import -"
    subprocess.run(script, shell=True, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(scratch)


def add(root, source, path):
    target = root / path.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def load_gateway(work):
    """The programs of the build, with the libraries that they load here."""
    root = work / "gateway-root"
    add(root, BUILD / "cellgate", "/usr/bin/cellgate")
    add(root, BUILD / "cellgate-pod", "/usr/libexec/cellgate-pod")
    libraries = subprocess.check_output(["ldd", BUILD / "cellgate"], text=True)
    for library in re.findall(r"(/\S+) \(", libraries):
        add(root, library, library)
    load("localhost/cellgate", root, work / "image")


def load_all(work):
    root = work / "pause-root"
    root.mkdir()
    subprocess.run(
        ["cc", "-static", "-xc", "-o", root / "pause", "-"], input=PAUSE.encode(), check=True
    )
    load("localhost/pause", root, work / "image", Entrypoint=["/pause"])
    load_gateway(work)
    load("localhost/cellgate-python3", work / "data/images/names/python3/rootfs", work / "image")
    add_unpullable()


def add_unpullable():
    ctr_images("tag", "localhost/cellgate-python3:test", UNPULLABLE)


def ctr_images(*arguments):
    subprocess.run(["ctr", "-n", "k8s.io", "images", *arguments], check=True, capture_output=True)
