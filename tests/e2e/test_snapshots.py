"""Fork, snapshots and rollback. Each covers memory and workspace together."""

import os
import subprocess
from pathlib import Path

import pytest
from footprint import settle
from harness import Gateway, Session, refusal, wait_for

BOTH = "[x, open('file').read()]"
KEY = "get_ipython().kernel.session.key.decode()"


def put(session, value):
    session.run(f"x = {value!r}; open('file', 'w').write(x)")


def test_forks_start_alike_and_go_their_own_ways(gateway):
    with gateway.create(env={"A": "b"}, limits={"memory_mb": 900}) as parent:
        put(parent, "parent")
        parent.run(
            "import numpy, os, random\nlog = open('log', 'w', buffering=1); log.write('0\\n')"
        )
        family = [parent, *parent.fork(2)]
        draws = [each.value("[random.random(), numpy.random.rand()]") for each in family]
        assert draws == [draws[0]] * 3
        assert len({each.value(KEY) for each in family}) == 3
        for number, each in enumerate(family):
            assert each.value(f"[*{BOTH}, os.environ['A']]") == ["parent", "parent", "b"]
            assert each.describe()["limits"]["memory_mb"] == 900
            put(each, str(number))
            each.run("print(x, file=log)")
    for number, each in enumerate(family[1:], 1):
        with each:
            assert each.value(BOTH) == [str(number)] * 2
            assert each.download("log") == f"0\n{number}\n".encode()


@pytest.mark.parametrize("rest", ["pause", "hibernate"])
def test_a_resting_session_can_be_forked(session, rest):
    put(session, "resting")
    session.act(rest)
    with session.fork()[0] as copy:
        assert copy.value(BOTH) == session.value(BOTH) == ["resting"] * 2


def test_a_snapshot_outlives_its_session_and_is_never_changed(gateway, session):
    put(session, "saved")
    snapshot = session.snapshot(name="outlives")
    put(session, "later")
    refusal(gateway.post(f"{session.path}/snapshots", json={"name": "outlives"}), 409)
    session.delete()
    assert snapshot in gateway.call("GET", "/v1/snapshots")["snapshots"]
    with gateway.create(snapshot=snapshot["id"]) as first:
        assert first.value(BOTH) == ["saved"] * 2
        put(first, "first")
    with gateway.create(snapshot="outlives") as second:
        gateway.call("DELETE", f"/v1/snapshots/{snapshot['id']}", status=204)
        assert second.value(BOTH) == ["saved"] * 2
    refusal(gateway.post("/v1/sessions", json={"snapshot": snapshot["id"]}), 404)


def test_rollback_undoes_memory_and_files_and_even_death(gateway, session):
    put(session, "good")
    snapshot = session.snapshot()["id"]
    for damage in ("x = 'bad'; os.remove('file'); open('extra', 'w')", "os._exit(1)"):
        session.execute(f"import os; {damage}")
        assert session.act("rollback", snapshot=snapshot)["id"] == session.id
        assert session.value(f"[*{BOTH}, *__import__('os').listdir()]") == ["good", "good", "file"]
    refusal(gateway.post(f"{session.path}/rollback", json={"snapshot": "missing"}), 404)
    assert session.value(BOTH) == ["good"] * 2


def test_rollback_on_error_undoes_only_a_cell_that_fails(session):
    change = "import os; x = 'bad'; open('file', 'w').write(x); print('tried', flush=True)\n"
    session.run("x = 'good'; open('file', 'w').write(x)", rollback_on_error=True)
    for ending, status in [
        ("1 / 0", "error"),
        ("while True: pass", "timeout"),
        ("os._exit(1)", "died"),
    ]:
        timeout = 1 if status == "timeout" else 100
        result = session.execute(change + ending, rollback_on_error=True, timeout=timeout)
        assert (result["status"], result["state_lost"]) == (status, False)
        assert status == "died" or result["stdout"] == "tried\n"
        assert session.value(BOTH) == ["good"] * 2


@pytest.mark.parametrize("action", ["hibernate", "fork"])
def test_a_deleted_open_file_loses_nothing(session, action):
    session.run("import os; f = open('gone', 'w+'); f.write('data'); f.flush(); os.remove('gone')")
    if action == "fork":
        with session.fork()[0] as copy:
            assert copy.value("[f.seek(0), f.read()]") == [0, "data"]
    else:
        session.act("hibernate")
    assert session.value("[f.seek(0), f.read(), f.close()]") == [0, "data", None]
    assert session.act("hibernate")["state"] == "hibernated"


def test_snapshots_have_a_budget_and_expire(start_gateway):
    gateway = start_gateway("--snapshot-budget-mb", 400)
    session = gateway.create()
    lasting = session.snapshot()
    session.run("import os; x = os.urandom(1 << 20) * 400")
    response = gateway.post(f"{session.path}/snapshots")
    assert "snapshot_budget_mb" in refusal(response, 507)["message"]
    assert session.value("len(x)") == 400 << 20
    session.act("restart")
    brief = session.snapshot(ttl=0.5)
    wait_for(lambda: gateway.get(f"/v1/snapshots/{brief['id']}").status_code == 404)
    assert gateway.call("GET", "/v1/snapshots")["snapshots"] == [lasting]
    assert not settle(lambda: os.listdir(gateway.state_dir / "snapshots")[2:])


def test_a_full_disk_fails_the_checkpoint_and_not_the_session(start_gateway, prepared_state):
    gateway = start_gateway(prepared=False, started=False)
    gateway.use_small_disk(400)
    subprocess.run(["cp", "-aT", prepared_state, gateway.state_dir], check=True)
    session = gateway.start().create()
    session.run("import os; x = os.urandom(1 << 20) * 300")
    for action in ("hibernate", "snapshots", "fork"):
        assert "space" in refusal(gateway.post(f"{session.path}/{action}"), 507)["message"]
        assert session.value("len(x)") == 300 << 20
    session.act("restart")
    session.run("x = 'small'")
    session.act("hibernate")
    assert session.value("x") == "small"


def cut_short(folder):
    os.truncate(folder / "pages.img", 4096)


def overwrite(folder):
    path = folder / "checkpoint.img"
    path.write_bytes(bytes(path.stat().st_size))


def lose_a_file(folder):
    (folder / "checkpoint.img").unlink()


def flip_a_bit(path: Path, text: bytes) -> None:
    """Changes the last byte of each copy of the text, and keeps the file's size and times."""
    content, status = path.read_bytes(), path.stat()
    assert text in content
    path.write_bytes(content.replace(text, text[:-1] + bytes([text[-1] ^ 1])))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def change_the_variable(folder: Path) -> None:
    flip_a_bit(folder / "pages.img", b"kept")


def change_the_file(folder: Path) -> None:
    flip_a_bit(folder / "workspace/file", b"kept")


def lose_the_file(folder: Path) -> None:
    (folder / "workspace/file").unlink()


def change_the_manifest(folder: Path) -> None:
    flip_a_bit(folder / "manifest.json", b"tmp_mb")


@pytest.fixture(scope="module")
def private(module_gateway):
    gateway = module_gateway()
    gateway.wait_for_pool()
    return gateway


@pytest.mark.parametrize(
    "spoil", [cut_short, lose_a_file, overwrite, change_the_variable, change_the_manifest]
)
def test_an_unusable_checkpoint_is_refused_and_the_workspace_stays(private, spoil):
    with private.create() as session:
        put(session, "kept")
        before = set(private.state_dir.glob("snapshots/*"))
        session.act("hibernate")
        (folder,) = set(private.state_dir.glob("snapshots/*")) - before
        spoil(folder)
        error = refusal(private.post(f"{session.path}/resume"), 410)
        assert error["code"] == "snapshot_damaged" and "damaged" in error["message"]
        assert session.download("file") == b"kept"
        session.act("restart")
        assert session.value("['x' in globals(), open('file').read()]") == [False, "kept"]


@pytest.mark.parametrize("spoil", [cut_short, change_the_variable, change_the_file, lose_the_file])
def test_a_rollback_to_a_damaged_snapshot_changes_nothing(private, spoil):
    with private.create() as session:
        put(session, "kept")
        snapshot = session.snapshot()["id"]
        # It passes its check once.
        session.act("rollback", snapshot=snapshot)
        put(session, "current")
        spoil(private.state_dir / "snapshots" / snapshot)
        for path in (f"{session.path}/rollback", "/v1/sessions"):
            response = private.post(path, json={"snapshot": snapshot})
            assert not response.ok and "damaged" in response.json()["error"]["message"]
        assert session.value(BOTH) == ["current"] * 2


def test_a_cell_is_not_rolled_back_to_damaged_memory(private: Gateway) -> None:
    with private.create() as session:
        put(session, "kept")
        before = set(private.state_dir.glob("snapshots/*"))
        code = "import time; x = 'new'; open('file', 'w').write(x); print(x); time.sleep(999)"
        cell = session.begin(code, rollback_on_error=True)
        wait_for(lambda: "new" in session.execution(cell)["stdout"], "the cell to write")
        (folder,) = set(private.state_dir.glob("snapshots/*")) - before
        change_the_variable(folder)
        session.act("interrupt")
        result = session.finish(cell)
        assert not result["rolled_back"], result
        assert session.value(BOTH) == ["new"] * 2
        assert "damaged" in private.log


def test_a_damaged_template_boots_again(start_gateway) -> None:
    gateway = start_gateway(config="[template python3]\npreload =\ncode = x = 'kept'\n")
    assert gateway.create().value("x") == "kept"
    (manifest,) = gateway.state_dir.glob("snapshots/*/manifest.json")
    change_the_variable(manifest.parent)
    assert gateway.create().value("x") == "kept"


def test_a_fork_keeps_every_bit_of_a_mode(session: Session) -> None:
    modes = {"shared": 0o2775, "sticky": 0o1777, "shared/tool": 0o6755, ".": 0o2770}
    session.run(
        "import os; os.mkdir('shared'); os.mkdir('sticky'); open('shared/tool', 'w').close()\n"
        f"for path, mode in {modes}.items(): os.chmod(path, mode)"
    )
    look = f"{{path: os.stat(path).st_mode & 0o7777 for path in {list(modes)}}}"
    with session.fork()[0] as copy:
        assert copy.value(look) == session.value(look) == modes


def test_a_fork_keeps_a_variable_that_its_code_changed(gateway):
    with gateway.create(env={"MODE": "asked"}) as session:
        session.run("import os; os.environ['MODE'] = 'changed'")
        with session.fork()[0] as copy:
            assert copy.value("os.environ['MODE']") == "changed"


def test_a_state_folder_in_memory_does_not_count_against_the_session(start_gateway):
    gateway = start_gateway(
        "--preload", "", "--env.OMP_NUM_THREADS", 3, prepared=False, started=False
    )
    gateway.use_small_disk(800)
    session = gateway.start().create(limits={"memory_mb": 256})
    session.run("import os; hoard = os.urandom(120 << 20)")
    session.snapshot()
    assert session.value("len(hoard), os.environ['OMP_NUM_THREADS']") == [120 << 20, "3"]
