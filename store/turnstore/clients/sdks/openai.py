"""The openai SDK's clients, through its public names alone."""

import re

from turnstore_projections.jsonio import Object
from turnstore_projections.wires.openai_responses_replies import asking_for_reasoning

from ...extras import Tested
from ..turn import TurnSettings
from .base import descends_from
from .stainless import StainlessTransport, url_segment


class OpenAITransport(StainlessTransport):
    tested = Tested("openai", "2.16.0", "3.77.0")
    example = "openai.OpenAI()"

    @staticmethod
    def takes(client_class: type) -> bool:
        return descends_from(client_class, "openai", "OpenAI")

    @property
    def platform(self) -> str:
        if self.is_a("AzureOpenAI"):
            return "azure.ai.openai"
        return "aws.bedrock" if self.is_a("BedrockOpenAI") else "openai"

    def prepare(self, turn: TurnSettings, options: Object) -> str | None:
        self.url = "/chat/completions" if turn.wire == "openai-chat" else "/responses"
        self.settings["security"] = {"bearer_auth": True}  # never the admin key
        if turn.wire == "openai-responses" and self._is_azures() and "include" not in options:
            options |= asking_for_reasoning(options.get("model") or turn.model, {**turn.params, **options})
        if not self.is_a("AzureOpenAI"):
            return None
        if turn.wire == "openai-responses":
            return f"/openai{self.url}"
        if deployment := re.search(r"/deployments/[^/]*", self.client.base_url.path):
            return f"/openai{deployment[0]}{self.url}"
        self.url = f"/deployments/{url_segment(options.get('model') or turn.model)}{self.url}"
        return f"/openai{self.url}"

    def _is_azures(self) -> bool:
        """Azure's v1 API is reached with the plain client."""
        return self.is_a("AzureOpenAI") or self.client.base_url.host.endswith(".azure.com")
