"""`turnstore ledger`."""

from typing import TYPE_CHECKING, Annotated

import typer

from .app import FAILED, AsJson, Database, command
from .terminal import Cell, Styled, counted, note, say, say_json, say_table

if TYPE_CHECKING:
    from turnstore_projections.ledger import Entry, Ledger, Totals

_COLOURS = {"hit": "green", "partial miss": "yellow", "expired": "yellow", "avoidable miss": "red", "unknown": "dim"}
_MONEY = ("Cost", "Saved", "Wasted")


@command("ledger")
def ledger(
    db: Database,
    branch: Annotated[str, typer.Argument(help="A conversation or branch.")],
    forks: Annotated[
        bool | None,
        typer.Option("--forks/--no-forks", help="Show the whole conversation. On for a conversation, off for a fork."),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if any break was accidental.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what each request did with the prompt cache, why, and at what price."""
    from ..frontends import ledger_named

    found = ledger_named(db.open(), branch, forks)
    if as_json:
        say_json(found)
    elif found.entries:
        show(found)
    else:
        note(f"Branch {branch!r} has made no request.")
    if check and found.totals.accidental_breaks:
        raise typer.Exit(FAILED)


def show(ledger: "Ledger") -> None:
    priced = ledger.totals.cost is not None
    headers = ("Request", "Agent", "Status", "Extends", "Shared", "Read", "Written", "Fresh", *_MONEY * priced, "Why")
    say_table(headers, (_row(entry, priced) for entry in ledger))
    for entry in ledger:
        if entry.broke:
            kind = Styled("deliberate", "dim") if entry.broke.deliberate else Styled("accidental", "red")
            say()
            say(Styled(entry.request, "bold"), " ", kind, f" break: {entry.broke.summary}")
            if entry.broke.earlier or entry.broke.later:
                say(f"  earlier: {entry.broke.earlier}")
                say(f"  later:   {entry.broke.later}")
    say()
    _show_totals(ledger, priced)
    for text in ledger.notes:
        note(text)


def _row(entry: "Entry", priced: bool) -> list[Cell]:
    usage = entry.usage
    return [
        *(entry.request, entry.agent, Styled(entry.status, _COLOURS.get(entry.status, "")), entry.extends),
        counted(entry.shared_messages, "message") if entry.extends else None,
        *((usage.cache_read, usage.cache_write, usage.input) if usage else (None, None, None)),
        *map(_dollars, (entry.cost, entry.saved, entry.wasted) * priced),
        entry.reason,
    ]


def _show_totals(ledger: "Ledger", priced: bool) -> None:
    groups = {"agent": ledger.by_agent, "model": ledger.by_model, "branch": ledger.by_branch}
    rows = [
        (f"{by} {name}", totals) for by, group in groups.items() if len(group) > 1 for name, totals in group.items()
    ]
    headers = ("Total", "Requests", "Read", "Written", "Fresh", "Hit rate", *_MONEY * priced)
    say_table(headers, (_total(name, totals, priced) for name, totals in [*rows, ("all", ledger.totals)]))
    totals = ledger.totals
    say()
    say(counted(totals.accidental_breaks, "accidental break"), "; wasted ", _loss(totals.wasted_tokens, totals.wasted))
    say(
        counted(totals.deliberate_breaks, "deliberate break"),
        "; forgone ",
        _loss(totals.forgone_tokens, totals.forgone),
    )


def _total(name: str, totals: "Totals", priced: bool) -> list[Cell]:
    usage, money = totals.usage, map(_dollars, (totals.cost, totals.saved, totals.wasted) * priced)
    return [name, totals.requests, usage.cache_read, usage.cache_write, usage.input, f"{totals.hit_rate:.0%}", *money]


def _loss(tokens: int, money: float | None) -> str:
    return counted(tokens, "token") + (f", {_dollars(money)}" if money else "")


def _dollars(amount: float | None) -> str | None:
    return None if amount is None else f"{'-' * (amount < 0)}${abs(amount):,.4f}"
