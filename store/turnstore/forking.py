"""Tells objects that hold locks, threads or connections when the process forks, as pre-forking servers do."""

import os
from weakref import WeakSet


class ForkAware:
    def watch_forks(self) -> None:
        _watching.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork_in_parent(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        pass


_watching: WeakSet[ForkAware] = WeakSet()
_paused: list[ForkAware] = []


def _before() -> None:
    for watcher in list(_watching):
        watcher.before_fork()
        _paused.append(watcher)


def _in_parent() -> None:
    while _paused:
        _paused.pop().after_fork_in_parent()


def _in_child() -> None:
    while _paused:
        _paused.pop().after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
