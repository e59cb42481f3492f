"""A conversation's events under another codec, as when a plain bundle is restored into an encrypted store."""

from hashlib import sha256

from . import codec
from .codec import SALT_SIZE
from .contents import ContentCodec
from .conversation import BranchRecord, ConversationRows, EventRow, descent, hash_at


class Recoded:
    """The same events, points and requests, on a new hash chain. The source must have been verified.

    Under the same key the rows come out the same again, so that a second restore finds nothing new.
    """

    def __init__(self, source: ConversationRows, target: ContentCodec) -> None:
        self.tenant, self.id = source.tenant, source.id
        self.records: list[BranchRecord] = []
        self._blobs: dict[bytes, bytes] = {}
        self._rows: dict[str, list[EventRow]] = {}
        self.codec = ContentCodec(self.tenant, self._blobs.get, target.memory, target.encryption)
        by_id = {record.id: record for record in source.records}
        for branch in descent(source.records):
            parent = by_id.get(branch.parent or "")
            links = [hash_at(side, parent, branch.forked_at) if parent else None for side in (source, self)]
            self._recode(source, branch, *(link or codec.GENESIS for link in links))

    def _recode(self, source: ConversationRows, branch: BranchRecord, old_link: bytes, link: bytes) -> None:
        rows = self._rows[branch.id] = []
        for point, topic, state in source.rows(branch):
            start = codec.content_start(state)
            if state.startswith(codec.DESTROYED, start):
                recoded = codec.chained(link, topic, state[codec.HASH_SIZE : start], state[start:])
            else:
                # The old content has a random salt of its own, so this one can neither be guessed nor repeat.
                salt = sha256(link + state).digest()[:SALT_SIZE]
                _, recoded, blobs = self.codec.encode(
                    source.codec.decode(point, branch.id, topic, state, old_link), link, salt
                )
                self._blobs.update(blobs)
            rows.append((point, topic, recoded))
            old_link, link = codec.hash_of(state), codec.hash_of(recoded)
        self.records.append(branch._replace(hash=link))

    def rows(self, branch: BranchRecord) -> list[EventRow]:
        return self._rows[branch.id]

    def row(self, branch: BranchRecord, point: int) -> EventRow | None:
        rows, index = self._rows[branch.id], point - branch.forked_at - 1
        return rows[index] if 0 <= index < len(rows) else None
