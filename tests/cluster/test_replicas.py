"""Two replicas behind one Service."""

import signal

import pytest
import requests
from cluster import get
from harness import Session, wait_for
from node import ADDRESS, kubectl

NODE_AS_PODS_SEE_IT = "10.201.0.1"


def through(replica, client, session):
    return Session(type(client)(replica, client.token), session.id)


def test_each_replica_serves_each_session_and_knows_the_client(gateway, session):
    tenant = gateway.tenant("both")
    for number, replica in enumerate(gateway.replicas()):
        Session(replica, session.id).run(f"seen{number} = {number}")
        assert type(tenant)(replica, tenant.token).get("/v1/sessions").ok
    assert session.value("[seen0, seen1]") == [0, 1]
    records = gateway.call("GET", f"/v1/audit?session={session.id}&event=execute")["records"]
    # The node calls a pod from one of its addresses, and the Service from the other.
    peers = [record["peer"] for record in records if record["event"] == "execute"]
    assert peers == [NODE_AS_PODS_SEE_IT, NODE_AS_PODS_SEE_IT, ADDRESS]


@pytest.mark.parametrize("how", ["lost", "crashed", "deleted", "follower lost"])
def test_losing_a_replica_loses_nothing(gateway, how):
    leader, follower = gateway.replicas()
    tenant, revoked = gateway.tenant("survivor"), gateway.tenant("revoked")
    gateway.call("DELETE", f"/v1/tokens/{revoked.token_id}", status=204)
    session = tenant.create(template="light")
    session.upload("file", b"kept")
    session.run("value = 'kept'")
    last = tenant.create(template="light")
    if how == "crashed":
        leader.signal(signal.SIGKILL)
    elif how == "deleted":
        kubectl("delete", "pod", "-n", "cellgate", leader.name)
    else:
        (leader if how == "lost" else follower).lose()

    # The survivor holds this request until there is a leader.
    result = through(leader if how == "follower lost" else follower, tenant, session).run("value")
    assert (result["result"], result["state_lost"]) == ("'kept'", False)
    for replica in gateway.replicas():
        assert through(replica, tenant, session).download("file") == b"kept"
        assert through(replica, tenant, last).state == "idle"
        assert type(revoked)(replica, revoked.token).get("/v1/sessions").status_code == 401
        records = replica.call("GET", f"/v1/audit?session={session.id}")["records"]
        assert [each["code"] for each in records if "code" in each] == ["value = 'kept'", "value"]
        assert replica.call("GET", "/v1/audit/verify")["intact"]
    for each in (session, last):
        Session(gateway, each.id).delete()


def test_a_leader_that_was_cut_off_stops_when_it_wakes(gateway, session):
    leader, follower = gateway.replicas()
    Session(follower, session.id).run("value = 1")
    leader.signal(signal.SIGSTOP)
    try:
        # This connection leads to the old leader, so the follower must cut it.
        with pytest.raises(requests.ConnectionError):
            follower.get("/v1/sessions", timeout=60)
        assert Session(follower, session.id).value("value") == 1
    finally:
        leader.signal(signal.SIGCONT)

    def ended():
        status = get("pod", leader.name, namespace="cellgate")["status"]["containerStatuses"][0]
        end = status["state"].get("terminated") or status["lastState"].get("terminated", {})
        return end.get("containerID", "").endswith(leader.container) and end

    assert wait_for(ended, "the old leader to stop")["exitCode"] == 1
    assert gateway.replicas()[0].name == follower.name
    assert session.value("value") == 1 and gateway.call("GET", "/v1/audit/verify")["intact"]
