"""A state folder that is damaged, restored from a backup, or copied."""

import os
import shutil
import signal
import subprocess

import pytest
from harness import WAIT_S, wait_for

BOTH = "[x, open('file').read()]"


def fill(session, text):
    session.run(f"import os; x = '{text}'; open('file', 'w').write(x); os.sync()")
    return session


def stored(gateway, folder="."):
    root = gateway.state_dir / folder
    found = [*root.glob("volumes/*"), *root.glob("snapshots/*")]
    return {path.relative_to(root) for path in found}


def overwrite(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * 2000)


DAMAGES = {
    "missing": os.unlink,
    "empty": lambda path: os.truncate(path, 0),
    "cut short": lambda path: os.truncate(path, 5000),
    "no header": lambda path: overwrite(path, 0),
    "bad page": lambda path: overwrite(path, os.path.getsize(path) - 4096),
}


def test_a_database_of_no_use_stops_the_start_and_deletes_nothing(start_gateway):
    gateway = start_gateway()
    session = fill(gateway.create(), "kept")
    session.snapshot(name="named")
    gateway.stop()
    database, before = gateway.state_dir / "gateway/state.db", stored(gateway)
    backup = database.read_bytes()
    for name, damage in DAMAGES.items():
        damage(database)
        # The first refusal must not leave something that the second accepts.
        for _ in range(2):
            done = subprocess.run(gateway.command, capture_output=True, text=True, timeout=WAIT_S)
            assert done.returncode == 1, name
            assert all(word in done.stderr for word in ("state.db", "backup", "--recover")), name
        assert stored(gateway) == before, name
        database.write_bytes(backup)
    gateway.start()
    assert session.value(BOTH) == gateway.create(snapshot="named").value(BOTH) == ["kept"] * 2


def test_a_refused_start_leaves_the_kernels_of_a_killed_gateway_alive(start_gateway):
    gateway = start_gateway()
    session = fill(gateway.create(), "kept")
    gateway.kill()
    database = gateway.state_dir / "gateway/state.db"
    backup = database.read_bytes()
    os.truncate(database, 0)
    gateway.spawn()
    assert gateway.process.wait(WAIT_S) == 1
    database.write_bytes(backup)
    gateway.start()
    assert session.value(BOTH) == ["kept"] * 2


def test_recover_sets_files_aside_until_their_database_is_back(start_gateway):
    gateway = start_gateway()
    session = fill(gateway.create(), "kept")
    snapshot = session.snapshot(name="named")
    code = "x = 'bad'\nwhile not os.path.exists('go'): __import__('time').sleep(0.01)\n1 / 0"
    cell = session.begin(code, rollback_on_error=True)
    gateway.stop()
    database, before = gateway.state_dir / "gateway/state.db", stored(gateway)
    backup = database.read_bytes()
    overwrite(database, 0)
    gateway.flags += ["--recover"]
    assert gateway.start().sessions() == []
    aside = stored(gateway, "set-aside")
    assert aside == before
    assert all(str(path) in gateway.log for path in aside)
    assert stored(gateway.restart(), "set-aside") == aside
    gateway.stop()
    database.write_bytes(backup)
    gateway.start()
    session.upload("go", b"")
    assert session.finish(cell)["rolled_back"]
    assert session.value(BOTH) == ["kept"] * 2
    assert gateway.call("GET", "/v1/snapshots")["snapshots"] == [snapshot]
    assert not stored(gateway, "set-aside")


def test_an_old_backup_has_newer_workspaces_set_aside(start_gateway):
    gateway = start_gateway("--pool", 1)
    gateway.stop()
    folder = gateway.state_dir / "gateway"
    backup = (folder / "state.db").read_bytes()
    fill(gateway.start().create(), "newer than the backup")
    gateway.wait_for_pool()
    gateway.kill()
    for path in folder.glob("state.db-*"):
        path.unlink()
    (folder / "state.db").write_bytes(backup)
    assert gateway.start().sessions() == []
    # The pool's volume was nobody's, and is removed.
    [volume] = stored(gateway, "set-aside")
    disk = gateway.state_dir / "set-aside" / volume / "disk.img"
    gateway.stop()
    subprocess.run(["e2fsck", "-fy", disk], capture_output=True)
    read = subprocess.run(["debugfs", "-R", "cat /workspace/file", disk], capture_output=True)
    assert read.stdout == b"newer than the backup"


def test_what_was_deleted_is_not_set_aside_after_a_kill(start_gateway):
    gateway = start_gateway()
    session = fill(gateway.create(), "deleted")
    snapshot = session.snapshot()
    session.act("hibernate")
    [launcher] = gateway.footprint.named("cellgate-launch")
    os.kill(launcher, signal.SIGSTOP)
    gateway.call("DELETE", f"/v1/snapshots/{snapshot['id']}", status=204)
    with subprocess.Popen([gateway.program, "rm", session.id], env=gateway.environment) as verb:
        wait_for(lambda: gateway.get(session.path).status_code == 404)
        gateway.kill()
        verb.kill()
    os.kill(launcher, signal.SIGCONT)
    gateway.start()
    assert not stored(gateway, "set-aside")
    assert [path.parts[0] for path in stored(gateway)] == ["snapshots"]


def test_a_copy_never_touches_the_sandboxes_of_the_original(start_gateway):
    original = start_gateway("--pool", 1)
    session = fill(original.create(), "original")
    cell = session.begin("while not os.path.exists('go'): __import__('time').sleep(0.01)")
    original.wait_for_pool()
    sandboxes = original.footprint.sandboxes()
    copy = start_gateway(prepared=False, started=False)
    subprocess.run(["cp", "-a", original.state_dir, copy.state_dir], check=True)
    [twin] = copy.start().sessions()
    assert twin.finish(cell)["status"] == "died"
    assert twin.value("'x' in globals(), open('file').read()") == [False, "original"]
    fill(twin, "copy")
    copy.clear()
    copy.stop()
    assert not copy.footprint.sandboxes()
    copy.footprint.ids -= sandboxes  # It may have seen their folders, but they are not its own.
    session.upload("go", b"")
    assert session.finish(cell)["status"] == "ok"
    assert session.value(BOTH) == ["original"] * 2
    assert original.footprint.sandboxes() == sandboxes
    assert original.create().value("6 * 7") == 42


def test_a_damaged_history_names_the_way_back(start_gateway):
    gateway = start_gateway()
    session = fill(gateway.create(), "kept")
    gateway.stop()
    history = gateway.state_dir / "gateway/history.db"
    overwrite(history, 0)
    gateway.spawn()
    assert gateway.process.wait(WAIT_S) == 1
    assert "history.db" in gateway.log and "move it away" in gateway.log
    shutil.move(history, gateway.folder)
    gateway.start()
    assert session.value(BOTH) == ["kept"] * 2


@pytest.mark.parametrize(
    "setting, field", [("idle_timeout", "idle_timeout"), ("ttl", "expires_at")]
)
def test_sessions_follow_a_changed_time_unless_they_named_their_own(start_gateway, setting, field):
    flag = "--" + setting.replace("_", "-")
    gateway = start_gateway(flag, 3600)
    follows, own = gateway.create(), gateway.create(**{setting: 3600})
    named = own.describe()[field]
    gateway.flags += [flag, "never"]
    gateway.restart()
    assert (follows.describe()[field], own.describe()[field]) == (None, named)
    gateway.flags += [flag, 1]
    gateway.restart()
    wait_for(lambda: gateway.get(follows.path).status_code == 404)
    assert own.value("6 * 7") == 42
