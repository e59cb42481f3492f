"""A bundle: conversations as JSON Lines, which can be verified and replayed with no database."""

import codecs
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from typing import IO, TypeVar

from turnstore_projections.audit import verification
from turnstore_projections.audit.verification import Problem, Report
from turnstore_projections.errors import CorruptLog, InvalidInput, NotFound, WrongKey
from turnstore_projections.format import bundle_lines
from turnstore_projections.format.contents import ContentCodec, Encryption
from turnstore_projections.format.conversation import BranchRecord, EventRow
from turnstore_projections.format.tombstones import TombstoneRecord, name_of

from ..ciphers import AesGcm, ConvergentKeys, MasterKey, master_cipher
from ..engine.context import Context
from ..engine.reader import not_found
from ..engine.requests import Request, no_such_request, parse_id, replay
from ..log.blobs import ONE_READ, BlobCache
from ..log.keys import DATA_KEY
from ..progress import Progress
from .files import File, reading
from .merging import BUNDLE_KEY, merge
from .scope import Meter
from .seals import Expected, SealSource

T = TypeVar("T")

_BYTES_KEPT = 16 * 1024 * 1024  # of one conversation's rows; of the rest, only where they lie in the file


class Bundle:
    """A file that `Store.export` wrote. Each call reads it afresh. An encrypted one is replayed with its `key`."""

    def __init__(self, source: File, *, key: MasterKey | None = None) -> None:
        self.source, self._master = source, None if key is None else master_cipher(key)

    def verify(
        self,
        *conversations: str,
        seal: SealSource | None = None,
        tenant: str | None = None,
        progress: Progress | None = None,
    ) -> Report:
        """As `Store.verify`, by default for every tenant in the bundle."""
        with reading(self.source) as file:
            return check(Scan(file, self._master, Meter(progress, size_of(file))), tenant, conversations, seal)

    def replay(self, request_id: str, *, tenant: str | None = None) -> Request:
        """As `Store.replay`, once the request's conversation is verified."""
        with loaded_for(self.source, self._master, request_id, tenant) as (context, found):
            return replay(context.log, found, request_id)


@contextmanager
def loaded_for(
    source: File, master: AesGcm | None, request_id: str, tenant: str | None
) -> Iterator[tuple[Context, str]]:
    """A database in memory that holds the request's conversation, and that conversation's tenant."""
    branch = parse_id(request_id).branch
    with reading(source) as file, closing(Context(":memory:")) as context:
        scan = Scan(file, master)
        found = [c for c in scan.conversations(lambda each: branch in each.events) if tenant in (None, c.tenant)]
        if not found:
            refuse_damage(scan.problems)
            raise no_such_request(request_id)
        if len(found) > 1:
            raise InvalidInput(f"Several tenants in the bundle have a branch {branch!r}.", "Name the tenant.")
        refuse_damage(verification.verify(found[0]).problems)
        with context.database.transaction() as transaction:
            merge(context.log, transaction, found[0])
        yield context, found[0].tenant


def check(scan: "Scan", tenant: str | None, conversations: Sequence[str], seal: SealSource | None) -> Report:
    expected, report, named, met = Expected(seal, tenant, conversations), Report(), set(conversations), set()
    tenants = set()
    for conversation in scan.conversations():
        tenants.add(conversation.tenant)
        if tenant in (None, conversation.tenant) and (not named or conversation.id in named):
            report.add(verification.verify(conversation, expected.hashes_of(conversation)))
            expected.met(conversation)
            met |= named & {conversation.id}
    for tombstone in scan.tombstones:
        tenants.add(tombstone.tenant)
        ids = {id for id in named if name_of(tombstone.tenant, id).hex() == tombstone.root.name}
        if tenant in (None, tombstone.tenant) and (ids or not named):
            report.add(expected.check(tombstone))
            met |= ids
    report.fail(*scan.problems, *expected.missing())
    report.unsealed = expected.unsealed
    if report.ok and tenant and tenants and tenant not in tenants:
        raise NotFound(f"The bundle has nothing of tenant {tenant!r}.", "Check the tenant and the file.")
    if report.ok and named - met:
        raise not_found(min(named - met))
    return report


def size_of(file: IO[bytes]) -> int:
    start = file.tell()
    size = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    return size


def refuse_damage(problems: list[Problem]) -> None:
    if problems:
        raise CorruptLog(f"The bundle is damaged. {describe(problems)}", "Use another copy, or export it again.")


def describe(problems: list[Problem]) -> str:
    first, more = problems[0], len(problems) - 1
    place = f"Branch {first.branch!r}, point {first.point}: " if first.branch else ""
    return f"{place}{first.what}{f' `turnstore verify` lists {more} more.' if more else ''}"


class Bundled:
    """One conversation's lines."""

    def __init__(self, scan: "Scan", line: bytes) -> None:
        self.scan, self.kept = scan, 0
        self.tenant, self.id, self.records, wrapped = bundle_lines.conversation_in(line)
        encryption = None if wrapped is None else _unlocked(scan.master, wrapped)
        self.codec = ContentCodec(self.tenant, scan.blob, scan.blob_cache, encryption)
        self.events: dict[str, list[EventRow | int]] = {record.id: [] for record in self.records}

    def take(self, line: bytes, offset: int) -> None:
        branch, row = bundle_lines.event_in(line)
        self.kept += len(line)
        self.events[branch].append(row if self.kept < _BYTES_KEPT else offset)

    def rows(self, branch: BranchRecord) -> Iterator[EventRow]:
        return map(self._loaded, self.events[branch.id])

    def row(self, branch: BranchRecord, point: int) -> EventRow | None:
        events, index = self.events[branch.id], point - branch.forked_at - 1
        row = self._loaded(events[index]) if 0 <= index < len(events) else None
        return row if row and row[0] == point else None

    def _loaded(self, event: EventRow | int) -> EventRow:
        return self.scan.read_again(event, bundle_lines.event_in)[1] if isinstance(event, int) else event


def _unlocked(master: AesGcm | None, wrapped: bytes) -> Encryption:
    if master is None:
        return Encryption()
    try:
        return Encryption(AesGcm(master.unwrap(wrapped, DATA_KEY)), ConvergentKeys())
    except ValueError:
        raise WrongKey("This is not the bundle's key.", BUNDLE_KEY) from None


class Scan:
    """One pass over a bundle. Once it has ended, it has the `tombstones`, and the `problems` of the file itself."""

    def __init__(self, file: IO[bytes], master: AesGcm | None, meter: Meter | None = None) -> None:
        self.file, self.master, self.meter = file, master, meter or Meter(None, 0)
        self.blob_cache, self._blobs = BlobCache(ONE_READ), dict[bytes, int]()  # A blob is read again from its offset.
        self.problems: list[Problem] = []
        self.tombstones: list[TombstoneRecord] = []
        self.checksum = sha256()

    def conversations(self, wanted: Callable[[Bundled], bool] = lambda _: True) -> Iterator[Bundled]:
        """`wanted` sees a conversation's records. The events of one that it refuses are not parsed."""
        current: Bundled | None = None
        skipping = False
        for number, offset, line in self._lines():
            opens = line.startswith(bundle_lines.CONVERSATION)
            if opens and current:
                yield current
            try:
                if line.startswith(bundle_lines.BLOB):
                    self._blobs[bundle_lines.blob_name_in(line)] = offset
                elif line.startswith(bundle_lines.TOMBSTONE):
                    self.tombstones.append(bundle_lines.tombstone_in(line))
                elif opens:
                    current, skipping = None, True
                    if wanted(opened := Bundled(self, line)):
                        current = opened
                elif current:
                    current.take(line, offset)
                elif not skipping:
                    raise ValueError("it is in no conversation")
            except bundle_lines.UNREADABLE:
                skipping = True  # of the lines up to the next conversation's, if they are in none
                self._fail(f"Line {number} of the bundle cannot be read.")
        if current:
            yield current

    def blob(self, name: bytes) -> bytes | None:
        return self.read_again(self._blobs[name], bundle_lines.blob_in) if name in self._blobs else None

    def read_again(self, offset: int, parse: Callable[[bytes], T]) -> T:
        resume = self.file.tell()
        self.file.seek(offset)
        try:
            return parse(self.file.readline())
        except bundle_lines.UNREADABLE as error:
            raise CorruptLog("The bundle is damaged: a line cannot be read.", "Use another copy.") from error
        finally:
            self.file.seek(resume)

    def _lines(self) -> Iterator[tuple[int, int, bytes]]:
        """The number, offset and text of each line between the opening and the closing one."""
        start = end = told = self.file.tell()
        opened, closing = False, None
        for number, raw in enumerate(iter(self.file.readline, b""), 1):
            offset, end = end, end + len(raw)
            if end - told > 1 << 18:
                self.meter.advance(end - told)
                told = end
            line = raw[:-2] if raw.endswith(b"\r\n") else raw.removesuffix(b"\n")
            line = line.removeprefix(codecs.BOM_UTF8) if offset == start else line
            if not line or line.isspace():
                continue
            if closing is not None:
                self._fail(f"Line {number} follows the bundle's closing line.")
                break
            if opened and line.startswith(bundle_lines.CLOSING):
                closing = line
                continue
            self.checksum.update(line + b"\n")
            if not opened:
                opened = True
                self._check_opening(line)
                if not line.startswith(bundle_lines.CONVERSATION):
                    continue
            yield number, offset, line
        if closing is None:
            self._fail("The bundle has no closing line: it may be cut short.")
        elif closing != bundle_lines.closing(self.checksum.hexdigest()):
            self._fail("The bundle's lines do not match its checksum.")
        self.meter.advance(end - told)
        self.file.seek(start)

    def _check_opening(self, line: bytes) -> None:
        if line not in bundle_lines.OPENINGS:
            newer = line[:31] == bundle_lines.OPENING[:31]
            hint = "It may need a newer turnstore" if newer else "It may be compressed, or another kind of file"
            if line.startswith(b'{"turnstore": "messages"'):
                raise InvalidInput(
                    "The file is an export of messages, and not a bundle.", "Bring it in with `turnstore import`."
                )
            self._fail(f"The file does not open with {bundle_lines.OPENING.decode()}. {hint}.")

    def _fail(self, what: str) -> None:
        self.problems.append(Problem(None, None, None, None, what))
