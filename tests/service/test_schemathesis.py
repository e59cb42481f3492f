"""TURNSTORE_FUZZ sets how many calls each route gets."""

import os

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from support.agents import profile, talk
from support.serving import TOKENS, WRITER, bearer
from turnstore.service import create_app

CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_no_generated_call_is_a_server_error_or_departs_from_the_schema(memory, mode):
    schema = schemathesis.openapi.from_asgi("/openapi.json", create_app(memory, TOKENS))
    statuses = []
    for number, result in enumerate(schema.get_all_operations()):
        if mode.is_positive or result.ok().body:
            statuses += fuzz(result.ok(), memory.conversation(f"c{number}", profile()), mode)
    assert (200 if mode.is_positive else 422) in statuses


def fuzz(operation, chat, mode):
    """Most calls are aimed at a real branch, turn and request, so that they get past the first check."""
    request, statuses = talk(chat, "Hello"), []
    turn = chat.turn("Again") if operation.path.startswith("/v1/turn/") else None
    if turn:
        turn.request()
    real = dict.fromkeys(("request", "earlier", "later"), request.id) | {"branch": chat.id}
    taken = {parameter.name for parameter in operation.query}

    @settings(max_examples=int(os.environ.get("TURNSTORE_FUZZ", 4)), phases=[Phase.generate])
    @given(operation.as_strategy(generation_mode=mode))
    def call(case):
        aimed = len(statuses) % 4 != 3
        chosen = {**(real if aimed else {}), "seconds": 0}
        case.query = {**(case.query or {}), **{name: value for name, value in chosen.items() if name in taken}}
        headers = bearer(WRITER) | ({"Turnstore-Turn": turn.token} if turn and aimed else {})
        statuses.append(case.call_and_validate(headers=headers, checks=CHECKS).status_code)
        if operation.path == "/v1/turn":
            chat.interrupt()

    call()
    return statuses
