"""The anthropic SDK's clients. Bedrock and Vertex take another path and body, which are adapted before recording."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object, dumps
from turnstore_projections.wires.models import claude_version

from ....engine.requests import Request
from ...turn import TurnSettings
from ..base import descends_from
from ..stainless import StainlessTransport, streaming, url_segment
from .middleware import MESSAGES, enclosed, refuse_resending
from .private import TESTED, api_version, is_too_long_unstreamed

_BETAS = "anthropic-beta"
_USER_PROFILE = "anthropic-user-profile-id"
_FIRST_WITH_AUTOMATIC_CACHING = (4, 7)  # on Bedrock's InvokeModel


class AnthropicTransport(StainlessTransport):
    tested = TESTED
    example = "anthropic.Anthropic()"

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._sdk = import_module("anthropic")
        self._has_middleware = bool(getattr(client, "middleware", ()))  # an older SDK has none
        self._moved: Object = {}  # the fields that the platform takes in its URL

    @staticmethod
    def takes(client_class: type) -> bool:
        return descends_from(client_class, "anthropic") and hasattr(client_class, "post")

    @property
    def platform(self) -> str:
        if self.is_a("AnthropicVertex"):
            return "gcp.vertex_ai"
        return "aws.bedrock" if self.is_a("AnthropicBedrock") or self.is_a("AnthropicBedrockMantle") else "anthropic"

    @property
    def telemetry(self) -> Mapping[str, Any]:
        return getattr(self.client, "open_telemetry", {})

    def must_stream(self, turn: TurnSettings, options: Mapping[str, Any]) -> bool:
        if self.client.timeout != self._sdk.DEFAULT_TIMEOUT:  # the SDK leaves it to a user who has chosen a timeout
            return False
        max_tokens = options["max_tokens"] if "max_tokens" in options else turn.params.get("max_tokens")
        model = str(options.get("model") or turn.model)
        return isinstance(max_tokens, int) and is_too_long_unstreamed(self.client, model, max_tokens)

    def prepare(self, turn: TurnSettings, options: Object) -> str | None:
        if self._has_middleware:
            refuse_resending(self.client)
        if self.is_a("AnthropicVertex"):
            return self._for_vertex(turn, options)
        if self.is_a("AnthropicBedrock"):
            return self._for_bedrock(turn, options)
        if self.is_a("AnthropicBedrockMantle"):
            self._move_user_profile(options)
        self.url = MESSAGES
        return None

    def post(self, request: Request, stream_class: str | None = None) -> Any:
        if self._has_middleware:
            self.client = enclosed(self.client, self.asynchronous, self.url, request.body, self._moved)
        return super().post(request, stream_class)

    def reading(self, stream_class: str | None) -> Object:
        """Middleware expects the SDK's own types, and may change or replace them. What it hands back is recorded."""
        if not self._has_middleware:
            return super().reading(stream_class)
        if stream_class is None:
            return {"cast_to": self._sdk.types.Message}
        return streaming("anthropic", stream_class, self._sdk.types.RawMessageStreamEvent)

    def body_of(self, response: Any) -> bytes:
        return dumps(self.fields_of(response), "response") if self._has_middleware else super().body_of(response)

    def fields_of(self, event: Any) -> Any:
        return event.to_dict(mode="json", warnings=False) if isinstance(event, self._sdk.BaseModel) else event

    def _for_vertex(self, turn: TurnSettings, options: Object) -> str:
        if not self.client.project_id:
            raise InvalidInput("This Vertex client names no project.", "Make it with project_id=.")
        place = f"/projects/{url_segment(self.client.project_id)}/locations/{url_segment(self.client.region)}"
        method = "streamRawPredict" if options["stream"] else "rawPredict"
        model = self._move_model(turn, options, "vertex")
        self.url = f"{place}/publishers/anthropic/models/{model}:{method}"
        return f"/v1{self.url}"

    def _for_bedrock(self, turn: TurnSettings, options: Object) -> str:
        params = {**turn.params, **options}
        version = claude_version(turn.model)
        if params.get("cache_control") and version and version < _FIRST_WITH_AUTOMATIC_CACHING:
            raise InvalidInput(
                f"Bedrock's InvokeModel refuses the top-level cache_control for {turn.model}.",
                "Use the bedrock-converse wire, which caches on this model, or Profile(cache=False).",
            )
        listed = [params.get("anthropic_beta"), params.get("betas") or self._header(_BETAS)]
        names = [name for betas in listed if betas for name in (betas.split(",") if isinstance(betas, str) else betas)]
        if names:
            options |= {"anthropic_beta": list(dict.fromkeys(str(name).strip() for name in names)), "betas": None}
            self.settings["headers"] = {_BETAS: self._sdk.omit}
        self._move_user_profile(options)
        method = "invoke-with-response-stream" if options["stream"] else "invoke"
        self.url = f"/model/{self._move_model(turn, options, 'bedrock')}/{method}"
        if options["stream"]:
            self._moved["stream"], options["stream"] = True, None
        return self.url

    def _move_model(self, turn: TurnSettings, options: Object, platform: str) -> str:
        """Takes the model out of the body, for the URL, and puts the version of the API in."""
        if "model" in options:
            raise InvalidInput("This client takes the model from the profile alone.", "Pass turn(profile=) instead.")
        self._moved["model"], options["model"] = turn.model, None
        options.setdefault("anthropic_version", api_version(platform))
        return url_segment(turn.model)

    def _move_user_profile(self, options: Object) -> None:
        """Bedrock takes this header as a field of the body."""
        if user_profile := self._header(_USER_PROFILE):
            options.setdefault("user_profile_id", user_profile)

    def _header(self, wanted: str) -> str | None:
        headers = self.client.default_headers.items()
        return next((value for name, value in headers if name.lower() == wanted and isinstance(value, str)), None)
