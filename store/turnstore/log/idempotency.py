"""The answers that the service gave to keyed writes, kept for a day so that any worker can give them again."""

from contextlib import suppress
from typing import NamedTuple

from turnstore_projections.errors import CorruptLog, Erased

from .branches import Log
from .database import SqlTransaction

KEPT = 24 * 3600  # seconds

_CLAIM = """INSERT INTO {retries}
    SELECT :key, (SELECT conversation FROM {branches} b WHERE {b_has_the_id}), {now}, :fingerprint, NULL WHERE TRUE
    ON CONFLICT DO NOTHING RETURNING conversation"""
_EARLIER = "SELECT conversation, fingerprint, answer, {now} - started FROM {retries} WHERE key = :key"


class EarlierCall(NamedTuple):
    """The call that has claimed a key. It has no `answer` while it runs."""

    fingerprint: bytes
    answer: bytes | None
    age: float


class KeyedAnswers:
    """One tenant's keys. A key is claimed before its write runs, and then settled with the answer or released."""

    def __init__(self, log: Log, tenant: str) -> None:
        self._log, self._database, self._keyring, self._tenant = log, log.database, log.keyring, tenant
        self._conversations: dict[bytes, int | None] = {}  # Each key that was claimed here leads to its conversation.

    def digest(self, call: bytes) -> bytes:
        """What to store in place of a call."""
        return self._keyring.digest(call, "retries")

    def claim(self, key: bytes, fingerprint: bytes, branch: str) -> EarlierCall | None:
        """Takes the key, or says who has. The write's own flush makes the claim durable."""
        params = {"key": key, "fingerprint": fingerprint, **self._log.id_params(self._tenant, branch)}
        with self._database.transaction(durable=False) as transaction:
            while not (claimed := transaction.execute(_CLAIM, params)):
                if earlier := transaction.execute(_EARLIER, params):
                    break
        if claimed:
            self._conversations[key] = claimed[0][0]
            return None
        conversation, fingerprint, answer, age = earlier[0]
        self._conversations[key] = conversation
        try:
            return EarlierCall(fingerprint, answer and self._keyring.decrypt(conversation, answer, key), age)
        except ValueError as error:
            raise CorruptLog("The answer to this key is damaged.", "Read the branch to see what it wrote.") from error

    def settle(self, key: bytes, answer: bytes, branch: str) -> None:
        """Stores the answer. If the write made the branch's conversation, it also ties the key to that."""
        conversation = self._conversations[key]
        if conversation is None and branch and (found := self._log.find(self._tenant, branch)):
            conversation = found[0].conversation
        sql = "UPDATE {retries} SET answer = :answer, conversation = :conversation WHERE key = :key AND answer IS NULL"
        with suppress(Erased):  # The erasure that took the conversation's key has settled this one too.
            stored = self._keyring.encrypt(conversation, answer, key)
            self._database.write(sql, {"key": key, "answer": stored, "conversation": conversation})

    def release(self, key: bytes) -> None:
        self._database.write("DELETE FROM {retries} WHERE key = :key AND answer IS NULL", {"key": key})

    def expire(self) -> None:
        old = f"SELECT key FROM {{retries}} WHERE started < (SELECT {{now}} - {KEPT}) LIMIT 1000"
        self._database.write(f"DELETE FROM {{retries}} WHERE key IN ({old})", {})


def forget(transaction: SqlTransaction, conversation: int) -> None:
    """Blanks a conversation's answers, which quote it. The keys stay, so that a late retry does not write twice."""
    sql = "UPDATE {retries} SET fingerprint = :empty, answer = :empty WHERE conversation = :conversation"
    transaction.execute(sql, {"conversation": conversation, "empty": b""})
