"""The state machine of support/machine.py, on a fixed seed. scripts/torture runs it on fresh ones."""

import os

import pytest

from support import machine
from support.provider import WIRES

EXAMPLES = int(os.environ.get("TURNSTORE_EXAMPLES", 16))


@pytest.mark.parametrize("wire", WIRES)
def test_one_wire(new_database, wire):
    with_snapshots = machine.run(lambda: new_database("sqlite"), machine.team(wire), EXAMPLES)
    assert with_snapshots > EXAMPLES / 4


@pytest.mark.parametrize("agents", machine.compatible_teams(), ids=lambda agents: agents[0].name)
def test_switching_between_compatible_providers(new_database, agents):
    machine.run(lambda: new_database("sqlite"), agents, EXAMPLES // 2)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_switching_between_all_five_wires(new_database, kind):
    machine.run(lambda: new_database(kind), machine.all_wires(), EXAMPLES if kind == "sqlite" else EXAMPLES // 2)
