"""What all parts of one open store share."""

from ..ciphers import AesGcm
from ..log.branches import Log
from ..log.keys import connect_with_keys
from .journal import Journal
from .leases import Leases


class Context:
    """One open database, with its cache and its leases. Every tenant's store and every handle shares it.

    Features such as audits and the catalogue take a context, so that none of them depends on the public API.
    """

    def __init__(
        self,
        url: str,
        *,
        create: bool = True,
        schema: str | None = None,
        wait: float = 2,
        lease: float = 20,
        timeout: float = 30,
        cache_bytes: int = 0,
        master: AesGcm | None = None,
        keys: str | None = None,
        labels: dict[str, str] | None = None,
    ) -> None:
        self.timeout = timeout
        self.database, self.keyring = connect_with_keys(
            url, keys, master, create=create, schema=schema, timeout=timeout
        )
        self.log = Log(self.database, self.keyring, cache_bytes // 16)
        self.journal = Journal(self.log, cache_bytes, timeout, labels or {})
        self.leases = Leases(self.journal, wait, lease)

    def close(self) -> None:
        self.leases.renewal.close()
        self.journal.close()
        self.keyring.close()
