"""AES-256-GCM, and the keys that it is given."""

import base64
import hmac
import os
import re

from turnstore_projections.errors import InvalidInput
from turnstore_projections.format.contents import NONCE_SIZE

from .extras import require

KEY_SIZE = 32

MasterKey = bytes | str  # As text it is in base64 or in hex.


class AesGcm:
    def __init__(self, key: bytes) -> None:
        self._cipher = require("cryptography.hazmat.primitives.ciphers.aead", "encryption").AESGCM(key)
        self._invalid = require("cryptography.exceptions", "encryption").InvalidTag
        self.key, self.encrypt = key, self._cipher.encrypt

    def decrypt(self, nonce: bytes, data: bytes, associated: bytes, /) -> bytes:
        try:
            plain: bytes = self._cipher.decrypt(nonce, data, associated)
        except self._invalid:
            raise ValueError("its key does not decrypt it") from None
        return plain

    def wrap(self, data: bytes, purpose: bytes) -> bytes:
        """A random nonce, then the ciphertext. It can be unwrapped only for the same purpose."""
        nonce = os.urandom(NONCE_SIZE)
        return b"".join((nonce, self.encrypt(nonce, data, purpose)))

    def unwrap(self, wrapped: bytes, purpose: bytes) -> bytes:
        return self.decrypt(wrapped[:NONCE_SIZE], wrapped[NONCE_SIZE:], purpose)


class ConvergentKeys:
    """Gives equal blobs of one tenant the same key. Only the events that name a blob keep that key."""

    def __init__(self, secret: bytes = b"") -> None:
        """Decrypting needs no `secret`."""
        self._secret = secret

    def key_for(self, tenant: str, packed: bytes) -> bytes:
        return hmac.digest(hmac.digest(self._secret, f"blob\n{tenant}".encode(), "sha256"), packed, "sha256")

    def cipher(self, key: bytes) -> AesGcm:
        return AesGcm(key)


def master_cipher(key: MasterKey) -> AesGcm:
    """No error quotes the key."""
    text = key.strip().removeprefix("\ufeff") if isinstance(key, str) else ""
    if re.fullmatch("[0-9a-fA-F]{64}", text):
        key = bytes.fromhex(text)
    elif re.fullmatch("[A-Za-z0-9+/_-]{43}=?", text):
        key = base64.urlsafe_b64decode(text + "=")
    if not isinstance(key, bytes) or len(key) != KEY_SIZE:
        raise InvalidInput(
            f"A key is {KEY_SIZE} random bytes, or those bytes in base64 or hex. A passphrase is not a key.",
            "Make one with: python -c 'import secrets; print(secrets.token_urlsafe(32))'",
        )
    return AesGcm(key)
