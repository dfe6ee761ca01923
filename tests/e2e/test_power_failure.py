"""What the file routes have acknowledged is on the disk."""

import fcntl
import os
import struct
import subprocess

import pytest

# ext4 then drops whatever has not reached its device, as a loss of power does.
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
CONTENT = bytes(range(256)) * 5000


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    path = tmp_path_factory.mktemp("power") / "disk"
    with open(path, "w") as file:
        file.truncate(8 << 30)
    subprocess.run(["mkfs.ext4", "-q", "-Elazy_journal_init=1", path], check=True)
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def gateway(module_gateway, disk):
    made = module_gateway("--preload=", prepared=False, started=False)
    made.state_dir.mkdir()
    mount(made, disk)
    (made.state_dir / "lost+found").rmdir()
    return made.start()


def mount(gateway, disk):
    command = ["mount", "-o", "loop,noinit_itable", disk, gateway.state_dir]
    subprocess.run(command, check=True)


def cut_the_power(gateway, disk):
    assert gateway.state_dir.is_mount()
    folder = os.open(gateway.state_dir, os.O_RDONLY)
    fcntl.ioctl(folder, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
    os.close(folder)
    gateway.kill()
    gateway.footprint.reboot()
    subprocess.run(["umount", gateway.state_dir], check=True)
    # Another gateway's mount namespace may keep the old file system alive, so this takes a copy.
    subprocess.run(["cp", "--sparse=always", disk, disk.with_name("copy")], check=True)
    disk.with_name("copy").rename(disk)
    mount(gateway, disk)
    gateway.start()


def e2b_headers(session):
    connected = session.client.post(
        f"/sandboxes/{session.id}/connect",
        json={"timeout": 3600},
        headers={"X-API-Key": session.client.token},
    ).json()
    return {"E2b-Sandbox-Id": session.id, "X-Access-Token": connected["envdAccessToken"]}


def files(session, folder=""):
    """The paths in the workspace, with the content of the files."""
    found = {}
    for entry in session.client.call("GET", f"{session.path}/files/{folder}")["files"]:
        path = folder + entry["name"]
        if entry["type"] == "folder":
            found |= files(session, f"{path}/") or {f"{path}/": None}
        else:
            found[path] = session.download(path)
    return found


def test_every_acknowledged_change_survives_a_power_failure(gateway, disk):
    # Each change is the last one in a workspace of its own, so no other one's sync covers it.
    kinds = ("put", "replace", "mkdir", "delete", "move", "multipart", "rollback")
    sessions = {kind: gateway.create() for kind in kinds}
    for kind in ("replace", "delete", "move", "rollback"):
        sessions[kind].upload("old/file", b"old")
        sessions[kind].act("commands", command="sync old/file old .")
    move, multipart = e2b_headers(sessions["move"]), e2b_headers(sessions["multipart"])
    sessions["rollback"].execute("1 / 0", rollback_on_error=True)
    sessions["put"].upload("a/b/file", CONTENT)
    sessions["replace"].upload("old/file", CONTENT)
    sessions["mkdir"].upload("a/b/", b"")
    gateway.call("DELETE", f"{sessions['delete'].path}/files/old?recursive=true", status=204)
    paths = {"source": "old/file", "destination": "new/file"}
    assert gateway.post("/filesystem.Filesystem/Move", json=paths, headers=move).ok
    parts = [("file", (name, CONTENT)) for name in ("one", "two")]
    assert gateway.post("/files", files=parts, headers=multipart).ok
    # Its record is as new as its file.
    sessions["new"] = gateway.create()
    sessions["new"].upload("file", CONTENT)

    cut_the_power(gateway, disk)

    assert {kind: files(each) for kind, each in sessions.items()} == {
        "put": {"a/b/file": CONTENT},
        "replace": {"old/file": CONTENT},
        "mkdir": {"a/b/": None},
        "delete": {},
        "move": {"new/file": b"old", "old/": None},
        "multipart": {"one": CONTENT, "two": CONTENT},
        "rollback": {"old/file": b"old"},
        "new": {"file": CONTENT},
    }
