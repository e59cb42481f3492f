"""The command that shows the store at work."""

from pathlib import Path
from typing import Annotated

import typer

from turnstore_projections.errors import InvalidInput

from .app import FAILED, command


@command("demo")
def demo(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Any file that `import` reads. Default: a scripted example.")
    ] = None,
    keep: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep its database, in this new file.")] = None,
) -> None:
    """Show turns, agent swaps, a fork, a compaction and replay.

    It needs no key and no network, and works in a temporary database of its own.
    """
    from tempfile import TemporaryDirectory

    from .tour import Tour
    from .tour_script import EXAMPLE, script_from

    if keep and keep.exists():
        raise InvalidInput(f"{keep} exists already.", "Name a new file.")
    script = script_from(file) if file else EXAMPLE
    with TemporaryDirectory(prefix="turnstore-demo-") as folder:
        held = Tour(script, keep.absolute() if keep else Path(folder, "demo.db"), kept=bool(keep)).give()
    if not held:
        raise typer.Exit(FAILED)
