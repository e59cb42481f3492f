"""Keeps the secrets that ADK puts in events and in state out of the database."""

import logging
from collections.abc import Mapping
from secrets import token_hex
from threading import Lock

from ...extend import BoundedCache, ForkAware, Json, Object, dumps, loads

REQUEST_CREDENTIAL = "adk_request_credential"

_LOG = logging.getLogger("turnstore")
_WITHHELD = "turnstore_withheld"
_VAULT_BYTES = 32 * 1024 * 1024
_TYPES = ("apiKey", "http", "oauth2", "openIdConnect", "serviceAccount")
_HOLDERS = ("apiKey", "api_key", "http", "oauth2", "serviceAccount", "service_account")
_TOKEN_CACHE = "_token_cache"  # Google's toolsets keep their tokens as text, under keys that end so.

# These are the fields of an `AuthCredential` that may be stored, in either spelling. Any other counts as a secret.
# The PKCE verifier is among them because it opens nothing without the code, and another process may finish the sign-in.
_PUBLIC = frozenset(
    {"authtype", "resourceref", "credentialkey", "http", "scheme", "credentials", "username", "oauth2", "clientid"}
    | {"authuri", "nonce", "state", "redirecturi", "expiresat", "expiresin", "audience", "prompt"}
    | {"codeverifier", "codechallengemethod", "tokenendpointauthmethod"}
)


def without_secrets(value: Json, in_credential: bool = False) -> Json:
    """Returns a copy in which every `AuthCredential`, at any depth, has only its public fields."""
    if isinstance(value, list):
        return [without_secrets(item, in_credential) for item in value]
    if not isinstance(value, dict):
        return value
    in_credential = in_credential or _is_credential(value)
    return {
        key: without_secrets(item, in_credential)
        for key, item in value.items()
        if not in_credential or item is None or key.replace("_", "").lower() in _PUBLIC
    }


def _is_credential(value: Object) -> bool:
    return value.get("authType", value.get("auth_type")) in _TYPES and any(value.get(name) for name in _HOLDERS)


def withhold_from_part(part: Object) -> None:
    """The client's answer to a request for a credential may be a bare key, so none of it is kept."""
    if (call := part.get("functionCall")) and call.get("name") == REQUEST_CREDENTIAL:
        part["functionCall"] = without_secrets(call)
    if (answer := part.get("functionResponse")) and answer.get("name") == REQUEST_CREDENTIAL:
        answer["response"] = {}


class Vault(ForkAware):
    """Holds the state values that are credentials, in this process's memory. The database gets a ticket for each."""

    def __init__(self) -> None:
        self._values: BoundedCache[str, bytes] = BoundedCache(_VAULT_BYTES)
        self._new_lock()
        self.watch_forks()

    def _new_lock(self) -> None:
        self._lock = Lock()

    after_fork_in_child = _new_lock

    def withhold(self, state: Mapping[str, Json]) -> Object:
        return {key: self._deposit(key, value) if _is_secret(key, value) else value for key, value in state.items()}

    def restore(self, state: Object) -> None:
        """A key whose value another process holds is removed, and so ADK asks for that credential again."""
        for key in [key for key, value in state.items() if isinstance(value, dict) and _WITHHELD in value]:
            with self._lock:
                data = self._values.get(str(state[key][_WITHHELD]))
            if data is None:
                del state[key]
            else:
                state[key] = loads(data)

    def _deposit(self, key: str, value: Json) -> Object:
        if not self._values:
            _LOG.warning("The state's %r is a credential. It is not stored, so only this process will have it.", key)
        ticket, data = token_hex(16), dumps(value, "state")
        with self._lock:
            self._values.put(ticket, data, len(data) + 200)
        return {_WITHHELD: ticket}


def _is_secret(key: str, value: Json) -> bool:
    if isinstance(value, str):
        return key.endswith(_TOKEN_CACHE) and "token" in value
    return bool(without_secrets(value) != value)
