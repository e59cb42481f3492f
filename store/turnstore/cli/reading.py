"""Commands that show one branch or conversation."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from .app import AsJson, BranchId, StoreOptions, command
from .terminal import Piece, Styled, columns, excerpt, say_json, say_lines, say_table, when

if TYPE_CHECKING:
    from .. import Event, Message, Node

Last = Annotated[int | None, typer.Option("--last", "-n", min=1, metavar="N", help="Show only the last N.")]
Inherited = Annotated[bool, typer.Option("--inherited", help="Also show those from before the fork.")]

_COLOURS = {"user": "cyan", "assistant": "green", "tool": "yellow", "system": "magenta"}
_DEEPEST_DRAWN = 12
_BESIDE_TEXT = 56  # about the width of the other columns


@command("log")
def log(
    db: StoreOptions,
    branch: BranchId,
    last: Last = None,
    full: Annotated[bool, typer.Option("--full", help="Show each message whole.")] = False,
    seen: Annotated[bool, typer.Option("--seen", help="Show what the model sees, not what a person saw.")] = False,
    at: Annotated[int | None, typer.Option(metavar="POINT", help="Show what the model saw at this point.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a branch's messages."""
    handle = db.open().branch(branch)
    if seen or at is not None:
        messages = handle.messages(at)[-(last or 0) :]
    else:
        messages = handle.transcript(limit=last, reverse=True)[::-1]
    if as_json:
        say_json(messages)
    elif full:
        say_lines(line for message in messages for line in _whole(message))
    else:
        width = max(columns() - _BESIDE_TEXT, 30)
        rows = ((m.point, m.time, _speaker(m), m.agent, excerpt(" ".join(_content(m)), width)) for m in messages)
        say_table(("Point", "Time", "Role", "Agent", "Text"), rows)


@command("tree")
def tree(db: StoreOptions, branch: BranchId, as_json: AsJson = False) -> None:
    """Draw the branches of a conversation."""
    root = db.open().tree(branch)
    if as_json:
        say_json(list(root))
    else:
        say_lines(drawn(root))


@command("requests")
def requests(
    db: StoreOptions, branch: BranchId, last: Last = None, inherited: Inherited = False, as_json: AsJson = False
) -> None:
    """List the requests that a branch recorded."""
    found = db.open().branch(branch).requests(limit=last, reverse=True, inherited=inherited)[::-1]
    if as_json:
        say_json(found)
        return
    headers = ("Request", "Time", "Agent", "Model", "Outcome", "Fresh", "Cache read", "Cache write", "Output")
    say_table(headers, ((r.id, r.time, r.agent, r.model, r.outcome, *(r.usage or [None] * 4)) for r in found))


@command("events")
def events(
    db: StoreOptions, branch: BranchId, last: Last = None, inherited: Inherited = False, as_json: AsJson = False
) -> None:
    """List a branch's events, as the log has them."""
    found = db.open().branch(branch).events(limit=last, reverse=True, inherited=inherited)[::-1]
    if as_json:
        say_json(found)
        return
    width = max(columns() - _BESIDE_TEXT, 30)
    say_table(("Point", "Time", "Topic", "Fields"), ((e.point, e.time, e.topic, _fields(e, width)) for e in found))


def drawn(root: "Node") -> Iterator[list[Piece]]:
    """The tree's lines. Past a depth that still fits a screen, a fork names its parent and is indented no further."""
    pending = [(root, 0, "", "")]
    while pending:
        node, depth, lead, below = pending.pop()
        facts = [f"forked at {node.forked_at}"] if node.forked_at else []
        facts += [f"from {node.parent}, depth {depth:,}"] if depth > _DEEPEST_DRAWN else []
        facts += ["deleted"] if node.deleted else [f"head {node.head}"]
        yield [Styled(lead, "dim"), Styled(node.id, "bold"), Styled(f"  {', '.join(facts)}", "dim")]
        for index, child in enumerate(reversed(node.children)):
            if depth < _DEEPEST_DRAWN:
                pending.append(
                    (child, depth + 1, below + ("├─ " if index else "└─ "), below + ("│  " if index else "   "))
                )
            else:
                pending.append((child, depth + 1, below + "·  ", below))


def _speaker(message: "Message") -> Styled:
    if message.kind == "message":
        return Styled(message.role, _COLOURS[message.role])
    return Styled(f"({message.kind})", "dim")


def _whole(message: "Message") -> Iterator[list[Piece]]:
    about = f"  {when(message.time)}  {message.agent or ''}"
    yield [Styled(f"{message.point} ", "bold"), _speaker(message), Styled(about, "dim")]
    # Indented, so that no stored text can pass for the heading of another message.
    for line in "\n".join(_content(message)).replace("\r\n", "\n").split("\n"):
        yield ["    ", line.expandtabs(4)]
    yield []


def _content(message: "Message") -> Iterator[str]:
    from turnstore_projections.jsonio import dumps
    from turnstore_projections.wires.neutral import Opaque, Text, ToolCall, ToolResult

    for outer in message.parts:
        if isinstance(outer, ToolResult) and outer.is_error:
            yield "[error]"
        for part in outer.content if isinstance(outer, ToolResult) else (outer,):
            if isinstance(part, Text):
                yield part.text
            elif isinstance(part, ToolCall):
                yield f"{part.name}({dumps(part.arguments).decode()})"
            else:
                yield f"[{part.what if isinstance(part, Opaque) else type(part).__name__.lower()}]"


def _fields(event: "Event", width: int) -> Piece:
    text = " ".join(f"{name}={str(value)[:width]}" for name, value in event.data.items() if value)
    return Styled(excerpt(f"(erased) {text}", width), "dim") if event.erased else excerpt(text, width)
