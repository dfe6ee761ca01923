"""What the last release stored opens whole."""

import pytest
from frontend import Socket, printed
from harness import CELLGATE, RELEASE, at_once

BOTH = "[x, open('file').read()]"
AWAIT_GO = "while not os.path.exists('go'): time.sleep(0.01)"

pytestmark = pytest.mark.heavy


@pytest.fixture
def released(start_gateway):
    gateway = start_gateway("--pool", 1, prepared=False, started=False)
    gateway.program = RELEASE
    return gateway.start()


def upgrade(gateway):
    gateway.program = CELLGATE
    gateway.start()


def fill(session, text):
    session.cell = session.run(
        f"import os, time; x = '{text}'; open('file', 'w').write(x); os.sync(); x"
    )
    return session


def test_all_that_a_stopped_release_stored_opens(released):
    tenant = released.tenant("team")
    session = fill(tenant.create(metadata={"a": 1}, env={"WAS": "set"}), "saved")
    snapshot = session.snapshot(name="named")
    session.run("x = 'later'")
    dead = fill(tenant.create(), "dead")
    dead.execute("os._exit(1)")
    audit = released.call("GET", "/v1/audit")["records"]
    released.stop()
    upgrade(released)

    assert (session.state, dead.state) == ("hibernated", "dead")
    assert session.value(f"{BOTH} + [os.environ['WAS']]") == ["later", "saved", "set"]
    assert session.describe()["metadata"] == {"a": 1}
    assert session.execution(session.cell["id"]) == session.cell
    assert dead.download("file") == b"dead"
    assert tenant.create(snapshot="named").value(BOTH) == ["saved"] * 2
    assert session.fork()[0].value("x") == "later"
    session.act("rollback", snapshot=snapshot["id"])
    session.act("hibernate")
    assert session.value(BOTH) == ["saved"] * 2
    assert tenant.create().value("6 * 7") == 42
    assert released.call("GET", "/v1/audit")["records"][: len(audit)] == audit
    assert released.call("GET", "/v1/audit/verify")["intact"]
    assert not (released.state_dir / "set-aside").exists()


def test_the_sandboxes_of_a_killed_release_are_found(released):
    idle, busy = at_once(lambda text: fill(released.create(), text), ["idle", "busy"])
    busy.begin(AWAIT_GO)
    released.kill()
    upgrade(released)
    assert [idle.value(BOTH), busy.value(BOTH)] == [["idle"] * 2, ["busy"] * 2]

    # Their init cannot repeat what it forwarded, so a cell runs on and says what may be missing.
    cell = idle.begin(f"{AWAIT_GO}\nx = 'done'")
    released.kill()
    released.start()
    idle.upload("go", b"")
    assert "may have lost output" in idle.finish(cell)["stderr"]
    assert idle.value("x") == "done"
    with Socket(idle) as socket:
        assert printed(socket.run("print(x)")) == "done\n"
