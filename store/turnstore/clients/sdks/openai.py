"""The openai SDK's clients, through its public names alone."""

import re

from turnstore_projections.jsonio import Object

from ...extras import Tested
from ..turn import SendingTurn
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

    def prepare(self, turn: SendingTurn, options: Object) -> str | None:
        self.url = "/chat/completions" if turn.wire == "openai-chat" else "/responses"
        self.settings["security"] = {"bearer_auth": True}  # never the admin key
        if not self.is_a("AzureOpenAI"):
            return None
        if turn.wire == "openai-responses":
            return f"/openai{self.url}"
        if deployment := re.search(r"/deployments/[^/]*", self.client.base_url.path):
            return f"/openai{deployment[0]}{self.url}"
        self.url = f"/deployments/{url_segment(options.get('model') or turn.model)}{self.url}"
        return f"/openai{self.url}"
