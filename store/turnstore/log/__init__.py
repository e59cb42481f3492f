"""The event log on SQLite and PostgreSQL. All SQL lives in this package."""

from ..extras import require
from .database import Database, OnCreate


def connect(
    url: str, *, create: bool, schema: str | None, timeout: float, on_create: OnCreate | None = None
) -> Database:
    scheme, slashes, rest = url.strip().partition("://")
    if slashes and scheme.lower() in ("postgresql", "postgres"):
        require("psycopg_pool", "postgres")
        from .postgres.database import PostgresDatabase

        return PostgresDatabase(
            f"postgresql://{rest}", create=create, schema=schema, timeout=timeout, on_create=on_create
        )
    from .sqlite.database import SQLiteDatabase

    return SQLiteDatabase(url, create=create, timeout=timeout, on_create=on_create)
