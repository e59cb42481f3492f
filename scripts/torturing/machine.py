"""The tests' state machine, on the trial's own seed."""

import traceback
from itertools import count

from support import machine as conversations
from support.databases import Database
from support.provider import WIRES


def machine(trial):
    """Random turns, forks, edits and erasures through several stores, checked against a plain model."""
    numbers = count()
    teams = [*map(conversations.team, WIRES), *conversations.compatible_teams(), conversations.all_wires()]

    def new_database():
        name = f"{trial.folder.name}_{next(numbers)}"
        if trial.kind == "sqlite":
            return Database("sqlite", str(trial.folder / f"{name}.db"), {"key": trial.key})
        return Database("postgres", trial.cluster.url, {"schema": name, "key": trial.key})

    trial.set_up(branches=0)
    for agents in teams[-1:] if trial.short else teams:
        try:
            conversations.run(new_database, agents, trial.size(60, 3), trial.seed)
        except Exception:
            trial.notes.add("fault", detail=traceback.format_exc())
    return {"conversations": next(numbers)}
