"""Points Codex at the proxy. It reads its providers' addresses from its settings, and not from the environment."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from turnstore_projections.errors import InvalidInput
from turnstore_projections.wires.json_access import obj, string

from .upstreams import Upstreams, base_url

_BUILT_IN = "openai_base_url"
_ADDRESS = re.compile(rf"{_BUILT_IN}|model_providers\.[\w-]+\.base_url")
_PACKAGE = re.compile(r"@openai/codex(@.*)?")


def point_codex(command: Sequence[str], environment: Mapping[str, str], proxy: str) -> tuple[list[str], Upstreams]:
    """The command with settings that send each of Codex's providers through the proxy, and their upstreams.

    Any other command comes back as it is.
    """
    program = os.path.basename(command[0])
    named = (at for at, word in enumerate(command[:3]) if program in ("npx", "bunx") and _PACKAGE.fullmatch(word))
    at = 0 if program in ("codex", "codex.js") else next(named, None)
    if at is None:
        return list(command), {}
    arguments, given = _without_addresses(command[at + 1 :])
    addresses = {key: url for file in _files(arguments, environment) for key, url in _addresses_in(file)} | given
    names = {_BUILT_IN: "openai"} | {key: f"codex-{number}" for number, key in enumerate(addresses, 1)}
    upstreams = {names[key]: base_url(url, f"Codex's {key}") for key, url in addresses.items()}
    settings = [word for key, name in names.items() for word in ("-c", f"{key}={json.dumps(f'{proxy}/{name}')}")]
    # Codex may drop the settings that precede a subcommand when it has its own, so ours go beside the user's last.
    last = max((words.start for words, _ in _values(arguments, "-c", "--config")), default=0)
    return [*command[: at + 1], *arguments[:last], *settings, *arguments[last:]], upstreams


def _values(arguments: Sequence[str], short: str, long: str) -> Iterator[tuple[range, str]]:
    """Each value that an option is given, with the positions of its words."""
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    for index, word in enumerate(options):
        if word in (short, long) and index + 1 < len(options):
            yield range(index, index + 2), options[index + 1]
        elif word.startswith(f"{long}="):
            yield range(index, index + 1), word.partition("=")[2]
        elif word.startswith(short):
            yield range(index, index + 1), word.removeprefix(short).removeprefix("=")


def _without_addresses(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out the addresses that the user set on the command line, since they would win over the proxy's."""
    addresses, taken = {}, set[int]()
    for words, setting in _values(arguments, "-c", "--config"):
        key, _, value = map(str.strip, setting.partition("="))
        if _ADDRESS.fullmatch(key):
            addresses[key] = value.strip("\"'")
            taken.update(words)
    return [word for index, word in enumerate(arguments) if index not in taken], addresses


def _files(arguments: Sequence[str], environment: Mapping[str, str]) -> list[Path]:
    """Codex's files of settings. A later one overrides an earlier one."""
    home = Path(environment.get("CODEX_HOME") or Path(environment.get("HOME") or Path.home(), ".codex"))
    profiles = [home / f"{name}.config.toml" for _, name in _values(arguments, "-p", "--profile")]
    return [Path("/etc/codex/config.toml"), home / "config.toml", *profiles]


def _addresses_in(file: Path) -> list[tuple[str, str]]:
    settings = {}
    try:
        with suppress(FileNotFoundError):
            settings = tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:  # To guess would be to send a gateway's credential to OpenAI.
        raise InvalidInput(f"{file} cannot be read, so Codex's upstream is unknown: {error}.", "Mend it.") from error
    providers = obj(settings.get("model_providers")).items()
    found = {f"model_providers.{name}.base_url": obj(provider).get("base_url") for name, provider in providers}
    found[_BUILT_IN] = settings.get(_BUILT_IN)
    return [(key, url) for key, value in found.items() if (url := string(value)) and _ADDRESS.fullmatch(key)]
