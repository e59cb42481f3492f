"""Optional dependencies: named when they are missing, too old, or without a private name that turnstore uses."""

import re
from functools import cache
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

from turnstore_projections.errors import MissingExtra


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs the module {error.name!r}, which is not installed.",
            f"Install turnstore with its extra: turnstore[{extra}].",
        ) from error


class Tested(NamedTuple):
    """A package, by its name on PyPI, with the oldest and newest of its versions that turnstore's tests have passed."""

    package: str
    oldest: str
    newest: str


def check_version(tested: Tested) -> None:
    """Refuses a version older than the oldest tested. A newer one passes for as long as `check_private` does."""
    installed = _installed(tested.package)
    if installed and _release(installed) < _release(tested.oldest):
        raise _unsupported(tested, "is too old for turnstore")


def check_private(tested: Tested, name: str, owner: object = None) -> Any:
    """Returns what a private name stands for, or raises an error that names the tested versions.

    The name is "module:attribute", or with an `owner` one of that object's attributes. Attributes may be dotted.
    """
    module, _, attribute = name.rpartition(":")
    try:
        return attrgetter(attribute)(import_module(module) if module else owner)
    except (ImportError, AttributeError) as error:
        raise _unsupported(tested, f"lacks {name}, which turnstore relies on") from error


@cache
def _installed(package: str) -> str:
    """The version is empty in a bundled program that ships no package metadata."""
    from importlib.metadata import PackageNotFoundError, version  # importing it would slow every start

    try:
        return version(package)
    except PackageNotFoundError:
        return ""


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _unsupported(tested: Tested, problem: str) -> MissingExtra:
    package, oldest, newest = tested
    return MissingExtra(
        f"The installed {package} {_installed(package)}".rstrip() + f" {problem}.",
        f"Install a version that turnstore is tested with: pip install '{package}>={oldest},<={newest}'.",
    )
