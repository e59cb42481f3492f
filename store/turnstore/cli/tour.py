"""The demo's six scenes. Every figure that it prints is measured on the bytes that the store hands out."""

from dataclasses import replace
from pathlib import Path
from shlex import quote
from textwrap import wrap
from typing import NamedTuple

from turnstore_projections.jsonio import dumps
from turnstore_projections.tokens import estimate
from turnstore_projections.wires.neutral import Text

from .. import Branch, Comparison, Profile, Request, Turn, Usage, compare, open
from .reading import drawn
from .terminal import Cell, Styled, counted, excerpt, say, say_lines, say_table
from .tour_script import STAND_IN, Script, ScriptedExchange, ScriptLine, line, response

_BAR, _ROWS, _WIDTH = 20, 10, 100
_PARTS: dict[str | None, str] = {"system": "system prompt", "message": "history", "shorter": "history"}
_REVIEWER = "You review another agent's work. Say plainly what was right and what was wrong."


class _Sent(NamedTuple):
    request: Request
    prompt: str
    earlier: Request | None
    comparison: Comparison | None


def _estimated_usage(sent: _Sent, reply: ScriptLine) -> Usage:
    """As if a cache served all of the request that this one extends, however short, and took in the rest."""
    total = estimate(sent.request.body)
    read = min(estimate(sent.earlier.body), total) if sent.earlier and sent.comparison else 0
    return Usage(0, read, total - read, estimate(dumps(reply.items)))


class Tour:
    def __init__(self, script: Script, database: Path, kept: bool) -> None:
        self.script, self.database, self.kept = script, database, kept
        self.wire, self.agent = script.profile.wire, script.profile.name
        self.sent: list[_Sent] = []
        self.shown = self.scenes = 0
        self.held = True

    def give(self) -> bool:
        """Whether all that the demo claims was found to hold."""
        say(Styled("turnstore", "bold"), f" on {self.script.about}, in the {self.wire} wire's form.")
        self._tell(
            "A provider's prompt cache serves only what a request shares with an earlier one, from its start. "
            "Each bar is one request's tools, system prompt and messages: █ is shared, ░ is new."
        )
        with open(self.database) as store:
            chat = store.conversation(self.script.id, self.script.profile)
            self._turns(chat)
            self._swap(chat)
            self._fork(chat)
            self._compact(chat)
            self._scene("The tree", "A fork is one event that names its parent and point. Nothing is copied.")
            say_lines(["  ", *pieces] for pieces in drawn(chat.tree()))
        self._replay()
        return self.held

    def _turns(self, chat: Branch) -> None:
        self._scene(
            "Turns", "A message is turned into bytes once, when it is stored, and is sent as those bytes ever after."
        )
        self._play(chat, self.script.lines)
        self._table()
        self._check(
            all(sent.comparison for sent in self.sent[1:]), "Every request after the first extends the one before."
        )

    def _swap(self, chat: Branch) -> None:
        self._scene(
            "Another agent takes a turn",
            f"The reviewer has its own system prompt, and sees the whole history. Then {self.agent!r} is back.",
        )
        before = self._latest(chat)
        self._ask(chat, self.script.review, replace(self.script.profile, name="reviewer", system=_REVIEWER, params={}))
        back = self._ask(chat, self.script.back, earlier=before)
        self._table()
        if back.comparison is not None:
            self._check(back.comparison.extends, f"The request of {self.agent!r} extends its own last one.")

    def _fork(self, chat: Branch) -> None:
        self._scene("A fork", "A side question runs on a branch of its own. Its boundary notice follows the history.")
        head, payload = chat.head, chat.payload().body
        side = chat.fork(boundary="The history above is for reference only.", id=f"{chat.id}.side")
        first = self._ask(side, self.script.aside, earlier=self._latest(chat))
        self._table()
        self._check(bool(first.comparison), "The fork's first request extends its parent's last.")
        self._check((chat.head, chat.payload().body) == (head, payload), "The parent is untouched.")

    def _compact(self, chat: Branch) -> None:
        self._scene("A compaction", "The summary is asked for on a fork, where the cache is warm, and then stands in.")
        scribe, before = chat.fork(id=f"{chat.id}.summary"), self._latest(chat)
        self._ask(scribe, self.script.summary, earlier=before)
        message = chat.transcript()
        chat.compact(self.script.summary.answer, through=scribe.forked_at)
        self._ask(chat, self.script.after, earlier=before)
        self._table()
        seen = counted(len(chat.messages()), "message")
        kept = f"The model now sees {seen}, and the log still has the {len(message):,} from before."
        self._check(chat.transcript()[: len(message)] == message, kept)

    def _replay(self) -> None:
        self._scene("Replay", "The database is closed and opened again, and each request is rebuilt from the log.")
        with open(self.database, create=False) as store:
            same = sum(store.replay(sent.request.id).body == sent.request.body for sent in self.sent)
        size = sum(len(sent.request.body) for sent in self.sent)
        self._check(
            same == len(self.sent), f"{same} of {len(self.sent)} requests are identical: {size:,} bytes in all."
        )
        say()
        if self.kept:
            db, first, last = quote(str(self.database)), self.sent[0].request, self.sent[-1].request
            self._tell("No model was called, so the token counts that `ledger` and `serve` show for it are estimates.")
            say("Look around:")
            for words in (["log", self.script.id], ["replay", last.id], ["diff", first.id, last.id]):
                say(Styled(f"  turnstore --db {db} {' '.join(map(quote, words))}", "cyan"))
        else:
            say("Run it with ", Styled("--keep demo.db", "cyan"), " to look around its database afterwards.")

    # Taking turns

    def _ask(
        self, branch: Branch, exchange: ScriptedExchange, profile: Profile | None = None, earlier: Request | None = None
    ) -> _Sent:
        with branch.turn(exchange.question, profile=profile) as turn:
            reply = line(self.wire, "assistant", Text(exchange.answer))
            return self._step(turn, exchange.question, reply, earlier or self._latest(branch))

    def _play(self, branch: Branch, lines: list[ScriptLine]) -> None:
        """As an agent's loop would: a turn lasts from an input to a reply that calls no tool."""
        ending = [line(self.wire, "assistant", Text(STAND_IN))] if lines[-1].role != "assistant" else []
        turn, prompt = None, None
        for stored in (*lines, *ending):
            turn = turn or branch.turn()
            one_reply = stored.role == "assistant" and (len(stored.items) == 1 or self.wire == "openai-responses")
            if one_reply and prompt is not None:
                self._step(turn, prompt, stored, self._latest(branch))
                prompt = None
            else:
                message = turn.append(stored.items)[-1]
                prompt = None if stored.role == "assistant" else ("↳ " * (stored.role == "tool") + message.text)
            if turn.done:
                turn.close()
                turn = None
        if turn:
            turn.close()

    def _step(self, turn: Turn, prompt: str, reply: ScriptLine, earlier: Request | None) -> _Sent:
        request = turn.request()
        sent = _Sent(request, prompt, earlier, compare(earlier, request) if earlier else None)
        turn.record(response(self.wire, reply.items, _estimated_usage(sent, reply)))
        self.sent.append(sent)
        return sent

    def _latest(self, branch: Branch) -> Request | None:
        return next((sent.request for sent in reversed(self.sent) if sent.request.branch == branch.id), None)

    # Telling

    def _scene(self, title: str, text: str) -> None:
        self.scenes += 1
        say()
        say(Styled(f"{self.scenes}. {title}", "bold"))
        self._tell(text, "  ")
        say()

    def _tell(self, text: str, indent: str = "") -> None:
        say_lines([Styled(part, "dim")] for part in wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent))

    def _check(self, holds: bool, claim: str) -> None:
        self.held &= holds
        say(Styled("  ✓ ", "green") if holds else Styled("  ✗ NOT SO: ", "red"), claim)

    def _table(self) -> None:
        """The requests since the last table."""
        rows, self.shown = [self._row(sent) for sent in self.sent[self.shown :]], len(self.sent)
        if len(rows) > _ROWS:
            between = Styled(f"({len(rows) - _ROWS + 1} more)", "dim")
            rows[_ROWS // 2 : 1 - _ROWS // 2] = [("", between, *[""] * 5)]
        say_table(("", "Request", "Agent", "After", "Bytes", "Shared", ""), rows)
        say()

    def _row(self, sent: _Sent) -> tuple[Cell, ...]:
        request, prompt, earlier, comparison = sent
        share = comparison.shared_bytes / (compare(request, request).shared_bytes or 1) if comparison is not None else 0
        filled = int(share * _BAR)
        bar = f"{'█' * filled}{'░' * (_BAR - filled)} {int(share * 100):>3}%"
        if earlier is None or comparison is None:
            verdict = Styled("the first", "dim")
        elif comparison.extends:
            verdict = Styled(f"extends {self._name(earlier)}", "green")
        else:
            verdict = Styled(
                f"{_PARTS.get(comparison.cause, comparison.cause)} differs from {self._name(earlier)}", "yellow"
            )
        cells = (self._name(request), request.agent, excerpt(prompt, 24), len(request.body))
        return ("", *cells, Styled(bar, verdict.style), verdict)

    def _name(self, request: Request) -> str:
        return request.id.removeprefix(self.script.id).removeprefix(".")
