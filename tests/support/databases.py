"""Databases for tests to open."""

from dataclasses import dataclass, field

import turnstore

KEY = bytes(range(32))


@dataclass
class Database:
    """An empty database. `url` and `options` open it from another process."""

    kind: str
    url: str
    options: dict = field(default_factory=dict)
    opened: list = field(default_factory=list)

    def open(self, **options):
        self.opened.append(turnstore.open(self.url, **self.options, **options))
        return self.opened[-1]

    def sql(self, statement, **params):
        """Runs a statement behind the store's back, in the log's own notation."""
        with (
            turnstore.open(self.url, **self.options) as store,
            store._context.database.transaction() as transaction,
        ):
            return transaction.execute(statement, params)
