"""A `Say` made definite for one request, for a wire to put in its own form."""

import json
from typing import NamedTuple

from .cache import tokens
from .exchange import halves

CREATED = 1_798_000_000


class Call(NamedTuple):
    id: str
    name: str
    arguments: dict

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments, ensure_ascii=False)


class Reply:
    def __init__(self, say, number, uid, usage):
        self.say, self.uid, self.usage = say, uid, usage
        self.text = say.text if say.text is not None else "" if say.calls else f"Reply {number}."
        self.thinking_tokens = tokens(len(say.thinking or ""))
        said = len(self.text) + sum(len(call.name + call.text) for call in self.calls(""))
        self.output_tokens = max(1, tokens(said)) + self.thinking_tokens

    def calls(self, id_prefix):
        return [
            Call(given[0] if given else f"{id_prefix}{self.uid}{index:02}", name, arguments)
            for index, (name, arguments, *given) in enumerate(self.say.calls)
        ]

    def calls_as_far_as_written(self, id_prefix):
        """On the wires that give arguments as text, the token limit cuts the last call's in half."""
        calls = self.calls(id_prefix)
        if calls and self.say.stop == "length":
            calls[-1] = calls[-1]._replace(arguments=halves(calls[-1].text)[0])
        return calls

    def stop(self, *, end, calls, length, refusal):
        usual = calls if self.say.calls else end
        return {None: usual, "length": length, "refusal": refusal}.get(self.say.stop, self.say.stop)
