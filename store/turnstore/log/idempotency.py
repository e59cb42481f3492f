"""The answers that the service gave to keyed writes, kept for a day so that any worker can give them again."""

from typing import NamedTuple

from .database import Database, SqlTransaction

KEPT = 24 * 3600  # seconds


class EarlierCall(NamedTuple):
    fingerprint: bytes
    answer: bytes | None
    age: float


def claim(database: Database, key: bytes, fingerprint: bytes, tenant: str, branch: str) -> EarlierCall | None:
    """Takes the key, or says who has. The write's own flush makes the claim durable."""
    params = {"key": key, "fingerprint": fingerprint, "tenant": tenant, "branch": branch}
    with database.transaction(durable=False) as transaction:
        while not transaction.execute(
            """INSERT INTO {retries} VALUES (
                :key, (SELECT conversation FROM {branches} WHERE tenant = :tenant AND id = :branch),
                {now}, :fingerprint, NULL) ON CONFLICT DO NOTHING RETURNING 1""",
            params,
        ):
            sql = "SELECT fingerprint, answer, {now} - started FROM {retries} WHERE key = :key"
            if rows := transaction.execute(sql, params):
                return EarlierCall(*rows[0])
    return None


def settle(database: Database, key: bytes, answer: bytes) -> None:
    sql = "UPDATE {retries} SET answer = :answer WHERE key = :key AND answer IS NULL"
    database.write(sql, {"key": key, "answer": answer})


def release(database: Database, key: bytes) -> None:
    database.write("DELETE FROM {retries} WHERE key = :key AND answer IS NULL", {"key": key})


def expire(database: Database) -> None:
    old = f"SELECT key FROM {{retries}} WHERE started < (SELECT {{now}} - {KEPT}) LIMIT 1000"
    database.write(f"DELETE FROM {{retries}} WHERE key IN ({old})", {})


def forget(transaction: SqlTransaction, conversation: int) -> None:
    """Answers quote messages. The keys stay, so that a late retry still does not write twice."""
    sql = "UPDATE {retries} SET fingerprint = :empty, answer = :empty WHERE conversation = :conversation"
    transaction.execute(sql, {"conversation": conversation, "empty": b""})
