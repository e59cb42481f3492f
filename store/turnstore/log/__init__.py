"""The event log on SQLite and PostgreSQL. All SQL lives in this package."""

from ..extras import require
from .database import Database


def connect(url: str, *, create: bool, schema: str | None, timeout: float) -> Database:
    scheme, slashes, rest = url.strip().partition("://")
    if slashes and scheme.lower() in ("postgresql", "postgres"):
        require("psycopg_pool", "postgres")
        from .postgres.database import PostgresDatabase

        return PostgresDatabase(f"postgresql://{rest}", create=create, schema=schema, timeout=timeout)
    from .sqlite.database import SQLiteDatabase

    return SQLiteDatabase(url, create=create, timeout=timeout)
