"""Tells objects that hold locks, threads or connections when the process forks, as pre-forking servers do."""

import os
from threading import RLock
from weakref import WeakSet


class ForkAware:
    def watch_forks(self) -> None:
        with _forking:
            _watching.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork_in_parent(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        pass


_watching: WeakSet[ForkAware] = WeakSet()
_paused: list[ForkAware] = []
_forking = RLock()  # held across a fork, since two threads may fork at once


def _before() -> None:
    _forking.acquire()
    for watcher in list(_watching):
        watcher.before_fork()
        _paused.append(watcher)


def _in_parent() -> None:
    while _paused:
        _paused.pop().after_fork_in_parent()
    _forking.release()


def _in_child() -> None:
    while _paused:
        _paused.pop().after_fork_in_child()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
