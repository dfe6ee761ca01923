"""`cellgate image`, driven as a user would, on stores of the tests' own."""

import gzip
import hashlib
import io
import json
import os
import platform
import shutil
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("CELLGATE_BUILD", Path(__file__).parents[2] / "build"))
ARCH, OTHER_ARCH = ("amd64", "arm64") if platform.machine() == "x86_64" else ("arm64", "amd64")
SPEC = {"argv": ["/opt/env/bin/k", "{connection_file}"], "display_name": "K", "language": "k"}
COMPRESSORS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zstd": lambda data: subprocess.check_output(["zstd", "-c"], input=data),
}


def tar(files):
    """Bytes are a file's content, and text is a symbolic link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def encode(value):
    return json.dumps(value).encode()


LAYERS = [
    tar({"old": b"1", "données/表.csv": b"first", "root/.netrc": b"password"}),
    tar({".wh.old": b"", "opt/env/share/jupyter/kernels/k/kernel.json": encode(SPEC)}),
]


def config(layers, arch=ARCH):
    return encode(
        {
            "os": "linux",
            "architecture": arch,
            "config": {"Env": ["PATH=/opt/env/bin:/bin", "A=b=c", "HOME=/home/jovyan"]},
            "rootfs": {"diff_ids": [f"sha256:{sha256(layer)}" for layer in layers]},
        }
    )


def oci(*images, compress=bytes):
    """Each image is (layers, architecture). They stand in a nested index, as buildx writes it."""
    files = {"oci-layout": encode({"imageLayoutVersion": "1.0.0"})}

    def blob(data):
        files[f"blobs/sha256/{sha256(data)}"] = data
        return {"digest": f"sha256:{sha256(data)}", "size": len(data)}

    manifests = []
    for layers, arch in images or [(LAYERS, ARCH)]:
        blobs = [blob(compress(layer)) for layer in layers]
        manifest = blob(encode({"config": blob(config(layers, arch)), "layers": blobs}))
        manifests.append(manifest | {"platform": {"os": "linux", "architecture": arch}})
    files["index.json"] = encode({"manifests": [blob(encode({"manifests": manifests}))]})
    return files


def docker_save(layers=LAYERS, arch=ARCH):
    """Docker saves a repeated layer as a link to its first copy."""
    layers = [layers[0], *layers]
    settings = config(layers, arch)
    files = {f"{n}/layer.tar": layer for n, layer in enumerate(layers)}
    files["1/layer.tar"] = "../0/layer.tar"
    manifest = {"Config": f"{sha256(settings)}.json", "Layers": list(files)}
    return files | {manifest["Config"]: settings, "manifest.json": encode([manifest])}


class Store:
    def __init__(self, path):
        self.path = path
        self.program = BUILD / "cellgate"

    def run(self, *arguments, status=0, stdin=b""):
        done = subprocess.run(
            [self.program, "image", *arguments],
            env=os.environ | {"CELLGATE_DATA_DIR": str(self.path)},
            input=stdin,
            capture_output=True,
            umask=0o077,
        )
        assert done.returncode == status, done.stderr.decode()
        return (done.stderr if status else done.stdout).decode()

    def add(self, name, files, *flags, status=0):
        return self.run("import", name, "-", *flags, stdin=tar(files), status=status)

    def ids(self):
        return {row["name"]: row["id"] for row in json.loads(self.run("list", "--json"))["images"]}

    def folder(self, name):
        return (self.path / "images/names" / name).resolve()

    def entries(self):
        return {entry.name for entry in (self.path / "images").iterdir()} - {"names", ".lock"}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "new" / "data")


def assert_normalised(root):
    for name in ["workspace", ".cellgate", "data", "tmp", "dev", "proc", "sys"]:
        assert (root / name).lstat().st_mode == stat.S_IFDIR | 0o755
        assert not list((root / name).iterdir())
    assert os.readlink(root / "home/user") == "/workspace"
    assert "user:x:1000:1000::/home/user:" in (root / "etc/passwd").read_text()
    assert "sandbox" in (root / "etc/hosts").read_text()
    assert (root / "etc/resolv.conf").read_text() == ""
    for name in ["root/.netrc", "etc/shadow", "etc/pip.conf", "etc/apt/sources.list", ".build"]:
        assert not (root / name).exists()
    modes = {
        stat.filemode(os.lstat(f"{folder}/{name}").st_mode)
        for folder, folders, files in os.walk(root)
        for name in folders + files
    }
    assert modes <= {"drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx"}


def test_an_import_applies_the_layers_and_finds_the_kernel(store):
    assert "Image mine is ready" in store.add("mine", oci())
    root = store.folder("mine") / "rootfs"
    assert (root / "données/表.csv").read_bytes() == b"first"
    assert not (root / "old").exists()
    assert_normalised(root)
    manifest = json.loads((root.parent / "image.json").read_text())
    assert manifest["env"] == {"PATH": "/opt/env/bin:/bin", "A": "b=c", "LANG": "C.UTF-8"}
    assert manifest["kernels"] == {"k": SPEC | {"resource_dir": "/opt/env/share/jupyter/kernels/k"}}
    assert (manifest["format"], manifest["id"]) == (1, root.parent.name)
    assert all(path.stat().st_mode & stat.S_IXOTH for path in root.parents[:4])
    assert store.run("list").splitlines()[1].split()[:2] == ["mine", manifest["id"][:12]]


def test_every_packaging_of_an_image_gives_one_id(store, tmp_path):
    for name, compress in COMPRESSORS.items():
        store.add(name, oci(compress=compress))
    store.add("platforms", oci(([tar({"x": b""})], OTHER_ARCH), (LAYERS, ARCH), ([], "unknown")))
    (tmp_path / "saved.tar.gz").write_bytes(gzip.compress(tar(docker_save())))
    store.run("import", "saved", tmp_path / "saved.tar.gz")
    for name, content in oci().items():
        (tmp_path / "layout" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "layout" / name).write_bytes(content)
    store.run("import", "folder", tmp_path / "layout")
    assert len(store.ids()) == 6
    assert store.entries() == {store.ids()["plain"]}


def test_a_change_to_any_blob_is_noticed(store):
    for files in (oci(), docker_save()):
        for name, content in files.items():
            if name not in ("index.json", "manifest.json", "oci-layout", "1/layer.tar"):
                changed = files | {name: content + b" "}
                assert "does not match its digest" in store.add("x", changed, status=1)
    assert store.entries() == set()


def test_a_refused_import_says_why_and_keeps_the_old_image(store):
    store.add("mine", oci())
    before = store.ids()
    bomb = oci(([tar({"zeros": bytes(4 << 20)})], ARCH), compress=gzip.compress)
    for archive, reason in [
        (b"not an archive" * 100, "not a tar archive"),
        (tar(oci())[:5000], "damaged"),
        (tar({"bin/sh": b""}), "docker save"),
        (tar({"index.json": b"{"}), "not valid JSON"),
        (tar({"index.json": encode({"manifests": [{"digest": "sha256:../x"}]})}), "not a SHA-256"),
        (tar(oci((LAYERS, OTHER_ARCH))), f"no image for linux/{ARCH}"),
        (tar(docker_save(arch=OTHER_ARCH)), f"is for linux/{OTHER_ARCH}"),
        (tar(oci((LAYERS, ARCH), (LAYERS[:1], ARCH))), "several images"),
        (tar(oci(([tar({"../../escaped": b""})], ARCH))), '".." is not allowed'),
        (tar(bomb), "more than 1 MB"),
    ]:
        flags = ["--max-size-mb", "1"]
        assert reason in store.run("import", "mine", "-", *flags, stdin=archive, status=1)
    assert store.ids() == before
    assert store.entries() == set(before.values())


def test_content_stays_while_a_name_or_a_state_folder_needs_it(store, tmp_path):
    store.add("one", oci())
    store.add("two", oci())
    assert "kept while these use it: two" in store.run("rm", "one")
    state, content = tmp_path / "state", store.folder("two")
    state.mkdir()
    (content / "pins/gateway").symlink_to(state)
    assert str(state) in store.run("rm", "two")
    assert store.ids() == {None: content.name}
    state.rmdir()
    store.add("other", oci((LAYERS[:1], ARCH)))
    assert not content.exists()
    assert store.run("rm", "other") == "Removed other\n"
    assert store.entries() == set()


@pytest.mark.parametrize(
    ("arguments", "status", "reason"),
    [
        (["pull"], 2, "one of: build import list rm"),
        (["build"], 2, "takes a NAME"),
        (["build", "../x"], 2, "cannot be an image's name"),
        (["build", "x", "--recipe"], 2, "needs a value"),
        (["build", "x", "--packages", "a", "--packages", "b"], 2, "once"),
        (["list", "--recipe", "r"], 2, "does not take --recipe"),
        (["list", "--wide"], 2, "--wide is not a known flag"),
        (["rm", "absent"], 1, "no image is named absent"),
        (["import", "x", "absent.tar"], 1, "cannot open absent.tar"),
        (["build", "x", "--recipe", "cobol"], 1, "neither a built-in recipe nor a folder"),
        (["build", "x", "--requirements", "absent.txt"], 1, "cannot read absent.txt"),
        (["build", "x", "--packages", "jq,$(id)"], 1, "not the name of a Debian package"),
    ],
)
def test_a_wrong_command_is_explained(store, arguments, status, reason):
    assert reason in store.run(*arguments, status=status)


def test_the_default_image_is_normalised_and_byte_compiled():
    listing = subprocess.check_output([BUILD / "cellgate", "image", "list", "--json"])
    row = next(row for row in json.loads(listing)["images"] if row["name"] == "python3")
    root = Path(row["data_dir"], "images", row["id"], "rootfs")
    assert row["kernels"] == ["python3"]
    assert_normalised(root)
    assert not list(root.glob("usr/lib/python3*/EXTERNALLY-MANAGED"))
    for pattern in ["usr/lib/python3.*/json", "usr/local/lib/python3.*/dist-packages/pandas"]:
        (package,) = root.glob(pattern)
        (compiled,) = package.glob("__pycache__/__init__.*.pyc")
        # PEP 552: byte code with these flags stays valid whatever its source's time is.
        assert int.from_bytes(compiled.read_bytes()[4:8], "little") == 1


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_copy_of_the_program_builds_from_a_recipe_and_lists(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("A_SECRET", "stays-outside")
    store.program = shutil.copy(store.program, tmp_path)
    Path("my recipe").mkdir()
    Path("my recipe/setup.sh").write_text("env >/seen\n")
    Path("requirements.txt").write_bytes(b"\xef\xbb\xbfsix==1.17.0\r\n")
    Path("packages.txt").write_bytes(b"\xef\xbb\xbfjq # for JSON\r\n")
    lists = ["--requirements", "requirements.txt", "--packages", "packages.txt"]
    store.run("build", "mine", "--recipe", "my recipe", *lists)
    root = store.folder("mine") / "rootfs"
    assert_normalised(root)
    assert "stays-outside" not in (root / "seen").read_text()
    assert (root / "usr/bin/jq").exists()
    assert list(root.glob("usr/local/lib/python3.*/dist-packages/six.py"))
