"""Stores that turnstore 0.1.0 wrote, one on each database."""

import gzip
import json
import re
import subprocess
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures" / "stores-0.1.0"


def load(database):
    """Puts the store in an empty database. Gives its `seal`, its `bundle`, its `bodies` and what it `listed`."""
    data = gzip.decompress((FIXTURES / f"{database.kind}.store.gz").read_bytes())
    if database.kind == "sqlite":
        Path(database.url).write_bytes(data)
    else:
        script = re.sub(r"(?m)^\\.*", "", data.decode())  # Those lines are for psql alone.
        run(database, re.sub(r"\breleased(?=[.;])", database.options["schema"], script))
    return noted(database.kind)


def noted(kind):
    return json.loads(gzip.decompress((FIXTURES / f"{kind}.json.gz").read_bytes()))


def connect(database):
    """A connection of the database's own library, which finds the store's tables by their bare names."""
    if database.kind == "sqlite":
        import sqlite3

        return sqlite3.connect(database.url, isolation_level=None)
    import psycopg

    return psycopg.connect(database.url, autocommit=True, options=f"-c search_path={database.options['schema']}")


def run(database, statement):
    connection = connect(database)
    try:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
    finally:
        connection.close()


def raw_files(database):
    """The bytes of a SQLite database's files. Another process reads them, or this one could lose its locks."""
    files = sorted(Path(database.url).parent.glob(f"{Path(database.url).name}*")) if database.kind == "sqlite" else []
    return subprocess.check_output(["cat", *files]) if files else b""
