"""Appends that threads make at the same time share one commit, and so one flush."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from eventsourcing.persistence import IntegrityError

from turnstore_projections.errors import StoreUnavailable

from ..database import UNLESS_PRESENT, Guard, Row
from .connection import spelt
from .dialect import DIALECT
from .writer import SQLiteWriter

_INSERT_EVENT = "INSERT INTO turnstore_events VALUES (?, ?, ?, ?, ?)"


@dataclass(slots=True, eq=False)
class PendingAppend:
    """One thread's events, on their way to the database."""

    rows: Sequence[Row]
    guard: Guard | None
    durable: bool
    settled: bool = False
    error: Exception | None = None


class Appender:
    """Whichever thread gets the connection stores every append that is waiting. None returns before its commit."""

    def __init__(self, writer: SQLiteWriter, translated: Callable[[sqlite3.Error], Exception]) -> None:
        self._writer, self._translated = writer, translated
        self._waiting: list[PendingAppend] = []

    def append(self, own: PendingAppend) -> None:
        self._waiting.append(own)
        try:
            self._writer.acquire()
        except BaseException:
            if not self._withdraw(own):
                raise _in_doubt() from None
            raise
        try:
            if not own.settled:
                self._lead(own)
        finally:
            self._writer.lock.release()
        if own.error:
            raise own.error

    def _withdraw(self, append: PendingAppend) -> bool:
        """Takes an append off the list, unless another thread has. Each operation on the list is atomic."""
        with suppress(ValueError):
            self._waiting.remove(append)
            return True
        return False

    def _lead(self, own: PendingAppend) -> None:
        self._withdraw(own)
        try:
            with self._writer:
                others = [other for other in self._waiting[:] if self._withdraw(other)] if self._waiting else []
                try:
                    self._insert([own, *others])
                except sqlite3.Error:
                    if not others:
                        raise
                    self._writer.roll_back()  # The fault may be any one's, so each goes on to try by itself.
                    self._insert([own])
                    others = []
                self._commit([own, *others])
        except sqlite3.Error as error:
            raise self._translated(error) from error

    def _insert(self, appends: list[PendingAppend]) -> None:
        raw = self._writer.begin(any(append.durable for append in appends))
        for append in appends:
            guard, append.error = append.guard, None
            if guard and raw.execute(spelt(guard.sql), guard.params).rowcount != 1:
                append.error = IntegrityError("the guard failed")
                continue
            if guard and guard.then:
                raw.execute(spelt(guard.then), guard.params)
            for table, rows in guard.rows if guard else ():
                DIALECT.insert(self._writer, table, rows, UNLESS_PRESENT)
            raw.executemany(_INSERT_EVENT, append.rows)

    def _commit(self, appends: list[PendingAppend]) -> None:
        """From here on no append may be tried again, since its events may have been stored."""
        outcomes = [append.error for append in appends]
        for append in appends[1:]:
            append.settled, append.error = True, _in_doubt()
        self._writer.commit()
        for append, outcome in zip(appends, outcomes, strict=True):
            append.error = outcome


def _in_doubt() -> StoreUnavailable:
    return StoreUnavailable(
        "The commit that this write shared with another thread's did not end. The write may have been stored.",
        "Repeat it with the same `key`.",
    )
