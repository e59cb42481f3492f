"""`turnstore ledger`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from turnstore_projections.errors import InvalidInput
from turnstore_projections.validation import if_given

from .app import FAILED, AsJson, StoreOptions, command
from .finding import Owner, moment
from .terminal import Cell, Styled, counted, note, progress, say, say_json, say_table, when

if TYPE_CHECKING:
    from turnstore_projections.ledger import Entry, Finding, Ledger, StoreLedger, Totals

_COLOURS = {"hit": "green", "partial miss": "yellow", "expired": "yellow", "avoidable miss": "red", "unknown": "dim"}
_MONEY = ("Cost", "Saved", "Wasted")
_TOTALS = ("Requests", "Read", "Written", "Fresh", "Hit rate")


@command("ledger")
def ledger(
    db: StoreOptions,
    branch: Annotated[str | None, typer.Argument(help="A conversation or branch. Leave it out for all.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Group by day, owner, agent, model, cause or a label's name.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only requests at or after this.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only requests before this.")] = None,
    owner: Owner = None,
    forks: Annotated[
        bool | None,
        typer.Option("--forks/--no-forks", help="Show the whole conversation. On for a conversation, off for a fork."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if a break was waste, or caching is off.")
    ] = False,
    min_hit_rate: Annotated[
        str | None, typer.Option(metavar="RATE", help="Exit with 1 if the hit rate is lower, such as 0.8 or 80%.")
    ] = None,
    from_bytes: Annotated[
        bool, typer.Option("--from-bytes", help="Take that rate from the requests' bytes, as a mock provider needs.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what requests did with the prompt cache, why, and at what price."""
    least = None if min_hit_rate is None else _rate(min_hit_rate)
    if from_bytes and least is None and not check:
        raise InvalidInput("--from-bytes only says how to check.", "Add --min-hit-rate.")
    if branch is None:
        if forks is not None:
            raise InvalidInput("--forks and --no-forks are for one conversation.", "Name one, or leave them out.")
        totals = _of_store(db, "day" if by is None else by, since, until, owner, as_json)
    elif (by, since, until, owner) == (None,) * 4:
        totals = _of_branch(db, branch, forks, as_json)
    else:
        raise InvalidInput("--by, --since, --until and --owner are for the whole store.", "Leave out the id.")
    failures = list(_failures(totals, check, least, from_bytes)) if check or least is not None else []
    for failure in failures:
        note(Styled("Failed: ", "red"), failure)
    if failures:
        raise typer.Exit(FAILED)


def _rate(given: str) -> float:
    text = given.strip()
    try:
        rate = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        rate = -1
    if not 0 <= rate <= 1:
        raise InvalidInput(f"{given!r} is not a hit rate.", "Write it as 0.8 or 80%.")
    return rate


def _failures(totals: "Totals", check: bool, least: float | None, from_bytes: bool) -> Iterator[str]:
    if not totals.requests:  # A run that recorded nothing, or recorded it elsewhere, must not pass.
        yield "There is no request to check."
        return
    if check and totals.accidental_breaks:
        yield f"The cache was lost to {counted(totals.accidental_breaks, 'accidental break')}."
    if check and totals.caching_off:
        yield f"Caching was off in {counted(totals.caching_off, 'request')}."
    from_bytes = from_bytes or not totals.usage.total_input
    rate = totals.hit_rate_from_bytes if from_bytes else totals.hit_rate
    if least is not None and rate < least:
        is_mock = not (from_bytes or totals.usage.cache_read or totals.usage.cache_write)
        hint = " The provider reported no caching at all. If it is a mock, add --from-bytes." * is_mock
        yield f"The hit rate{' from the bytes' * from_bytes} is {rate:.1%}, which is below {least:.1%}.{hint}"


def _of_branch(db: StoreOptions, branch: str, forks: bool | None, as_json: bool) -> "Totals":
    from ..frontends import ledger_named

    found = ledger_named(db.open(), branch, forks)
    if as_json:
        say_json(found)
    elif found.entries:
        show(found)
    else:
        note(f"Branch {branch!r} has made no request.")
    return found.totals


def _of_store(
    db: StoreOptions, by: str, since: str | None, until: str | None, owner: str | None, as_json: bool
) -> "Totals":
    start, end, store = moment(since), moment(until), db.open()
    with progress("Reading the log") as tell:
        found = store.ledger(since=start, until=end, owner=if_given(owner), by=by, progress=tell)
    if as_json:
        say_json(found)
    elif found.totals.requests:
        _show_store(found)
    else:
        note("No requests.", *(f" {text}" for text in found.notes))
        db.note_if_elsewhere(store)
    return found.totals


def _show_store(ledger: "StoreLedger") -> None:
    priced = ledger.totals.cost is not None
    rows = [*(("(none)" if name is None else name, totals) for name, totals in ledger.groups), ("all", ledger.totals)]
    lapsed = bool(ledger.totals.lapsed)
    headers = (ledger.by.capitalize(), *_TOTALS, *_MONEY * priced, *["Lost to expiry"] * lapsed)
    say_table(headers, ([*_total(name, totals, priced), *[_dollars(totals.lapsed)] * lapsed] for name, totals in rows))
    for rank, finding in enumerate(ledger.findings, 1):
        say()
        _show_finding(rank, finding)
    _show_losses(ledger.totals, ledger.notes)


def _show_finding(rank: int, finding: "Finding") -> None:
    setting = f" ({finding.cause})" if finding.pattern == "setting_changed" else ""
    loss = f"{_loss(finding.wasted_tokens, finding.wasted)} in {counted(finding.requests, 'request')}"
    say(Styled(f"{rank}. {finding.title}{setting}", "bold"), f": wasted {loss} of agent {finding.agent}")
    labels = ", ".join(f"{name} {value}" for name, value in finding.labels.items())
    say(f"   Began {when(finding.began)}", f" under {labels}" if labels else "", f"; last seen {when(finding.last)}")
    if finding.example:
        say(f"   Example: {finding.example}", f", after {finding.compared_with}" if finding.compared_with else "")
    if finding.earlier or finding.later:
        say(f"     earlier: {finding.earlier}")
        say(f"     later:   {finding.later}")
    if (gain := finding.longer_life) is not None:
        say(f"   The longer life would have {'saved' if gain >= 0 else 'cost another'} {_dollars(abs(gain))}.")
    say(f"   Remedy: {finding.remedy}")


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
    _show_losses(ledger.totals, ledger.notes)


def _row(entry: "Entry", priced: bool) -> list[Cell]:
    usage = entry.usage
    return [
        *(entry.request, entry.agent, Styled(entry.status, _COLOURS.get(entry.status, "")), entry.extends),
        counted(entry.shared_messages, "message") if entry.extends else None,
        *((usage.cache_read, usage.cache_write, usage.input) if usage else (None, None, None)),
        *map(_dollars, (entry.cost, entry.saved, entry.wasted) * priced),
        "; ".join(filter(None, (entry.reason, "estimated" * entry.estimated))),
    ]


def _show_totals(ledger: "Ledger", priced: bool) -> None:
    groups = {"agent": ledger.by_agent, "model": ledger.by_model, "branch": ledger.by_branch}
    rows = [
        (f"{by} {name}", totals) for by, group in groups.items() if len(group) > 1 for name, totals in group.items()
    ]
    headers = ("Total", *_TOTALS, *_MONEY * priced)
    say_table(headers, (_total(name, totals, priced) for name, totals in [*rows, ("all", ledger.totals)]))


def _show_losses(totals: "Totals", notes: list[str]) -> None:
    say()
    say(counted(totals.accidental_breaks, "accidental break"), "; wasted ", _loss(totals.wasted_tokens, totals.wasted))
    say(
        counted(totals.deliberate_breaks, "deliberate break"),
        "; forgone ",
        _loss(totals.forgone_tokens, totals.forgone),
    )
    if totals.lapsed_tokens:
        say("Paid again after the cache expired: ", _loss(totals.lapsed_tokens, totals.lapsed))
    unsure = {
        "Partly estimated": totals.estimated,
        "Left out, with no usage reported": totals.unreported,
        "Left out of the money, with no price": totals.unpriced * (totals.cost is not None),
    }
    for words, requests in unsure.items():
        if requests:
            say(Styled(f"{words}: {counted(requests, 'request')}", "yellow"))
    for text in notes:
        note(text)


def _total(name: str, totals: "Totals", priced: bool) -> list[Cell]:
    usage, money = totals.usage, map(_dollars, (totals.cost, totals.saved, totals.wasted) * priced)
    return [name, totals.requests, usage.cache_read, usage.cache_write, usage.input, f"{totals.hit_rate:.0%}", *money]


def _loss(tokens: int, money: float | None) -> str:
    return counted(tokens, "token") + (f", {_dollars(money)}" if money else "")


def _dollars(amount: float | None) -> str | None:
    return None if amount is None else f"{'-' * (amount < 0)}${abs(amount):,.4f}"
