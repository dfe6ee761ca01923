"""Random operations against the model in lifecycle.py. For a longer search:

LIFECYCLE_SEEDS=1-50 LIFECYCLE_ROUNDS=40 tests/run -k lifecycle
"""

import os
import random

import pytest
from lifecycle import Subject

FIRST, _, LAST = os.environ.get("LIFECYCLE_SEEDS", "1-2").partition("-")
ROUNDS = int(os.environ.get("LIFECYCLE_ROUNDS", 12))
OPERATIONS = (
    "cell slow_cell undone_cell kill restart interrupt pause resume hibernate fork snapshot "
    "rollback delete"
).split()


@pytest.fixture
def subject(gateway, request):
    seed = request.param
    made = Subject(gateway, f"seed{seed}", random.Random(seed))
    made.perform("create")
    yield made
    made.discard(made.session.path)
    for id in made.snapshots:
        made.discard(f"/v1/snapshots/{id}")


@pytest.mark.parametrize("subject", range(int(FIRST), int(LAST or FIRST) + 1), indirect=True)
def test_random_operations_agree_with_the_model(subject):
    rng = subject.rng
    with subject.told():
        subject.perform("snapshot")
        for _ in range(ROUNDS):
            subject.perform(*rng.sample(OPERATIONS, rng.choice([1, 1, 2, 3, 4])))
            if rng.random() < 0.6:
                subject.perform("cell")
        subject.perform("cell")


def test_a_rollback_wins_over_the_undoing_of_the_cell_that_it_ends(session):
    session.run("x = 'saved'")
    snapshot = session.snapshot()["id"]
    session.run("x = 'later'")
    cell = session.begin("import time; time.sleep(1000)", rollback_on_error=True)
    session.act("rollback", snapshot=snapshot)
    assert session.finish(cell)["status"] == "died"
    assert session.value("x") == "saved"
    session.client.delete(f"/v1/snapshots/{snapshot}")
