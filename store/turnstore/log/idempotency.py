"""The answers that the service gave to keyed writes, kept for a day so that any worker can give them again."""

from typing import NamedTuple

from .database import Database, SqlTransaction

KEPT = 24 * 3600  # seconds


class EarlierCall(NamedTuple):
    fingerprint: bytes
    answer: bytes | None
    age: float


class KeyedAnswers:
    """One tenant's keys. A key is claimed before its write runs, and then settled with the answer or released."""

    def __init__(self, database: Database, tenant: str) -> None:
        self._database, self._tenant = database, tenant

    def claim(self, key: bytes, fingerprint: bytes, branch: str) -> EarlierCall | None:
        """Takes the key, or says who has. The write's own flush makes the claim durable."""
        params = {"key": key, "fingerprint": fingerprint, "tenant": self._tenant, "branch": branch}
        with self._database.transaction(durable=False) as transaction:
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

    def settle(self, key: bytes, answer: bytes) -> None:
        sql = "UPDATE {retries} SET answer = :answer WHERE key = :key AND answer IS NULL"
        self._database.write(sql, {"key": key, "answer": answer})

    def release(self, key: bytes) -> None:
        self._database.write("DELETE FROM {retries} WHERE key = :key AND answer IS NULL", {"key": key})

    def expire(self) -> None:
        old = f"SELECT key FROM {{retries}} WHERE started < (SELECT {{now}} - {KEPT}) LIMIT 1000"
        self._database.write(f"DELETE FROM {{retries}} WHERE key IN ({old})", {})


def forget(transaction: SqlTransaction, conversation: int) -> None:
    """Answers quote messages. The keys stay, so that a late retry still does not write twice."""
    sql = "UPDATE {retries} SET fingerprint = :empty, answer = :empty WHERE conversation = :conversation"
    transaction.execute(sql, {"conversation": conversation, "empty": b""})
