"""Many values in one statement, on either database."""

from collections.abc import Iterable, Sequence

from .database import Params, Row, Transaction

AMONG = {"sqlite": "IN (SELECT value FROM json_each(:among))", "postgres": "= ANY (:among)"}


def among(kind: str, numbers: Iterable[int]) -> Params:
    """The parameter of AMONG. There must be at least one number."""
    distinct = list(set(numbers))
    return {"among": str(distinct) if kind == "sqlite" else distinct}


def insert(transaction: Transaction, kind: str, table: str, rows: Sequence[Row], on_conflict: str = "") -> None:
    """No value may be None."""
    if not rows:
        return
    names = [f"c{index}" for index in range(len(rows[0]))]
    values = f"(:{', :'.join(names)})"
    if kind == "sqlite":
        named = (dict(zip(names, row, strict=True)) for row in rows)
        transaction.execute_many(f"INSERT INTO {table} VALUES {values} {on_conflict}", named)
    else:
        columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
        transaction.execute(f"INSERT INTO {table} SELECT * FROM unnest{values} {on_conflict}", columns)
