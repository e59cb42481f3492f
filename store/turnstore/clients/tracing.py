"""An OpenTelemetry span for each model call, under the GenAI conventions. It holds no content, which erasure could
not reach. turnstore never imports OpenTelemetry: a program that has set it up has imported it already."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from urllib.parse import urlsplit

from turnstore_projections.history.message import Message
from turnstore_projections.jsonio import Object
from turnstore_projections.wires.json_access import obj

from ..engine.requests import Request
from .sdks.base import SdkTransport
from .turn import SendingTurn

_API = "opentelemetry.trace"
# Each setting of the conventions, with its names on the wires.
_SETTINGS = {
    "max_tokens": ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxTokens", "maxOutputTokens"),
    "temperature": ("temperature",),
    "top_p": ("top_p", "topP"),
    "top_k": ("top_k", "topK"),
}


class CallSpan:
    """The span of one call. Where nothing is traced it wraps None, and does nothing."""

    def __init__(self, span: Any = None) -> None:
        self._span = span

    def current(self) -> AbstractContextManager[object]:
        """Within this block, an instrumented HTTP client makes its spans children of this one."""
        if self._span is None:
            return nullcontext()
        # An exception's text can quote the conversation or a credential.
        block: AbstractContextManager[object] = sys.modules[_API].use_span(
            self._span, record_exception=False, set_status_on_exception=False
        )
        return block

    def end(self, response: Object, reply: Message | None = None, error: BaseException | None = None) -> None:
        if self._span is None or not self._span.is_recording():
            return
        self._span.set_attributes(_known(_response_attributes(response, reply)))
        if error is not None:
            self._span.set_attribute("error.type", type(error).__name__)
            self._span.set_status(sys.modules[_API].StatusCode.ERROR)
        self._span.end()


def start_span(
    turn: SendingTurn, transport: SdkTransport, request: Request, options: Mapping[str, Any], stream: bool
) -> CallSpan:
    if (trace := sys.modules.get(_API)) is None:
        return CallSpan()
    own = transport.telemetry
    provider = own.get("tracer_provider") or trace.get_tracer_provider()
    set_up = not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    if not set_up or not own.get("traces", {}).get("enabled", True):
        return CallSpan()
    operation = "generate_content" if turn.wire == "gemini" else "chat"
    server = urlsplit(transport.base_url)
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": transport.platform,
        "gen_ai.conversation.id": own.get("conversation_id") or turn.branch,
        "gen_ai.agent.name": request.agent,
        "gen_ai.request.model": request.model,
        "gen_ai.request.stream": stream,
        **_settings({**turn.params, **options}),
        "server.address": server.hostname,
        "server.port": server.port or (443 if server.scheme == "https" else 80),
        "turnstore.request.id": request.id,
    }
    name, tracer = f"{operation} {request.model}", provider.get_tracer("turnstore")
    return CallSpan(tracer.start_span(name, kind=trace.SpanKind.CLIENT, attributes=_known(attributes)))


def _settings(params: Object) -> Object:
    given = params | obj(params.get("inferenceConfig")) | obj(params.get("generationConfig"))
    return {
        f"gen_ai.request.{setting}": given[name]
        for setting, names in _SETTINGS.items()
        for name in names
        if isinstance(given.get(name), int | float)
    }


def _response_attributes(response: Object, reply: Message | None) -> Object:
    attributes = {
        "gen_ai.response.id": response.get("id") or response.get("responseId"),
        "gen_ai.response.model": response.get("model") or response.get("modelVersion"),
        "gen_ai.response.finish_reasons": [reply.stop_reason] if reply and reply.stop_reason else None,
    }
    if reply and (usage := reply.usage):
        attributes |= {
            "gen_ai.usage.input_tokens": usage.total_input,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,  # the older name, which many tools read
        }
    return attributes


def _known(attributes: Object) -> Object:
    return {name: value for name, value in attributes.items() if value is not None}
