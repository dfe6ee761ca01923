"""What a user named stays until they ask otherwise."""

import contextlib
import json
import sqlite3

from harness import Session, wait_for
from test_mcp import Wire, call_message, is_gone

DAY_S = 86400
US = 10**6


def snapshots(client):
    return {each["id"]: each for each in client.call("GET", "/v1/snapshots")["snapshots"]}


def lifetime(session):
    facts = session.describe()
    return facts["idle_timeout"], facts["expires_at"]


def test_only_what_has_no_name_gets_the_gateways_expiry(start_gateway):
    gateway = start_gateway("--idle-timeout", "2h", "--ttl", "3h")
    wire = Wire(gateway, "?name=mine")
    session = wire.session()
    assert lifetime(session) == (None, None)
    assert session.snapshot(name="kept")["expires_at"] is None
    assert session.snapshot(name="brief", ttl=3600)["expires_at"]
    assert session.snapshot()["expires_at"]
    earlier = snapshots(gateway)
    wire.text("snapshot", name="model's")
    (labelled,) = snapshots(gateway).keys() - earlier.keys()
    assert snapshots(gateway)[labelled]["expires_at"] is None
    # Its name goes with the session, so nobody could find it to delete it.
    session.delete()
    wait_for(lambda: snapshots(gateway)[labelled]["expires_at"], "the snapshot to get an expiry")

    line = json.dumps(call_message("run_command", command="true"))
    for flags, idle in ((["--name", "a"], None), (["--name", "b", "--idle-timeout", 500], 500)):
        answer = json.loads(gateway.cli("mcp", *flags, input=line).stdout)
        made = Session(gateway, answer["result"]["_meta"]["cellgate/session"])
        assert lifetime(made) == (idle, None)
    idle, expires_at = lifetime(Wire(gateway, "?name=made-up&temporary=1").session())
    assert idle == 7200 and expires_at


@contextlib.contextmanager
def stored(gateway, kind, id):
    """Lets a test change a record of a stopped gateway."""
    with contextlib.closing(sqlite3.connect(gateway.state_dir / "gateway/state.db")) as db, db:
        where = "WHERE kind = ? AND id = ?"
        record = json.loads(
            db.execute(f"SELECT body FROM records {where}", (kind, id)).fetchone()[0]
        )
        yield record
        db.execute(f"UPDATE records SET body = ? {where}", (json.dumps(record), kind, id))


def test_what_version_0_1_stored_under_a_name_loses_its_default_expiry(start_gateway):
    gateway = start_gateway()
    wire = Wire(gateway, "?name=mine")
    wire.run("x = 42")
    wire.text("snapshot", name="model's")
    (labelled,) = snapshots(gateway)
    named, nameless = wire.session(), Wire(gateway).session()
    asked = Wire(gateway, f"?name=asked&idle_timeout={30 * DAY_S}").session()
    kept, brief, plain = (named.snapshot(name=name)["id"] for name in ("kept", "brief", None))
    gateway.stop()
    # As that version wrote them, eight days ago.
    for id, days in ((kept, 7), (labelled, 7), (plain, 7), (brief, 2)):
        with stored(gateway, "snapshot", id) as record:
            record.pop("ttl_s", None)
            record.pop("pinned", None)
            record["created_unix_us"] -= 8 * DAY_S * US
            record["expires_unix_us"] = record["created_unix_us"] + (days * DAY_S + 1) * US
    for session, days in ((named, 1), (nameless, 1), (asked, 30)):
        with stored(gateway, "session", session.id) as record:
            record["notes"]["mcp.conversation.1"].pop("version", None)
            record["idle_timeout_s"] = float(days * DAY_S)
            record["last_activity_unix_us"] -= 8 * DAY_S * US
    gateway.start()
    wait_for(lambda: is_gone(nameless) and not {plain, brief} & snapshots(gateway).keys())
    left = {id: each["expires_at"] for id, each in snapshots(gateway).items()}
    assert left == {kept: None, labelled: None}
    assert (lifetime(named), lifetime(asked)) == ((None, None), (30 * DAY_S, None))
    assert wire.run("x") == "42\n"


def test_the_snapshot_verb(gateway):
    tenant = gateway.tenant("snapshot-verb")
    with tenant.create() as session:
        session.run("x = 42")
        made = tenant.cli("snapshot", "create", session.id[:8], "--name", "été 1")
    assert made.returncode == 0, made.stderr
    _, row = tenant.cli("snapshot", "list").stdout.splitlines()
    assert row.split()[0] == made.stdout.strip() and row.split()[2:] == ["never", "été", "1"]
    assert tenant.cli("exec", "--snapshot", "été 1", "-c", "x").stdout == "42\n"
    assert [tenant.cli("snapshot", "delete", "été 1").returncode for _ in range(2)] == [0, 1]
    assert json.loads(tenant.cli("snapshot", "list", "--json").stdout) == {"snapshots": []}
    assert tenant.cli("snapshot", "list", "--ttl", 1).returncode == 2
