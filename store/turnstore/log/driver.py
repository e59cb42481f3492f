"""What both drivers do alike: they read an older database as it is, and migrate it at the first write."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from turnstore_projections.errors import StoreUnavailable

from . import migrations
from .database import Database, Params, Row, SqlTransaction, StandIns


class Driver(Database):
    """`stand_ins` is empty once the database has had every migration. Check it before any write."""

    stand_ins: StandIns = ()

    @abstractmethod
    def _query(self, sql: str, params: Params, stand_ins: StandIns) -> list[Row]: ...

    @abstractmethod
    def _transaction(self, durable: bool, stand_ins: StandIns) -> AbstractContextManager[SqlTransaction]: ...

    def _look_at_format(self, query: Callable[[str, Params], list[Row]] | None = None) -> bool:
        """Notes which migrations are yet to run, and says whether that has changed."""
        before = self.stand_ins
        self.stand_ins = migrations.stand_ins(query or (lambda sql, params: self._query(sql, params, ())))
        return self.stand_ins != before

    def query(self, sql: str, params: Params) -> list[Row]:
        stand_ins = self.stand_ins
        try:
            return self._query(sql, params, stand_ins)
        except StoreUnavailable:
            if not stand_ins:
                raise
            self._look_at_format()  # Another process may have migrated, and so renamed a table.
            if self.stand_ins == stand_ins:
                raise
        return self.query(sql, params)

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[SqlTransaction]:
        if self.stand_ins:
            self.migrate()
        return self._transaction(durable, ())

    @contextmanager
    def deriving(self) -> Iterator[SqlTransaction]:
        while True:
            with self._transaction(False, stand_ins := self.stand_ins) as transaction:
                if stand_ins:  # Reading the format here holds off any migration until this transaction ends.
                    self._look_at_format(transaction.execute)
                if self.stand_ins == stand_ins:
                    yield transaction
                    return

    def migrate(self) -> list[str]:
        if not self.stand_ins:
            return []
        try:
            with self._transaction(True, ()) as transaction:
                done = migrations.run(transaction)
        except StoreUnavailable as error:
            raise StoreUnavailable(
                f"The database is in an older format, and a write must first migrate it. {error.cause}",
                "Run `turnstore migrate`, as a role that may change its tables.",
            ) from error
        self.stand_ins = ()
        return done
