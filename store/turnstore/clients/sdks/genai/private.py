"""google-genai's private names that turnstore uses. That SDK has no public way to send bytes."""

from typing import Any

from ....extras import Tested, check_private

TESTED = Tested("google-genai", "3.4.0", "3.12.0")  # earlier ones cut a stream's event at U+2028

_OF_THE_API_CLIENT = (
    "_build_request",
    "_http_options",
    "_httpx_client",
    "_retry",
    "_request_once",
    "_async_request",
    "_use_google_auth_sync",
)
_OF_A_RESPONSE = ("segments", "async_segments")


class ApiClient:
    """The layer under a client's typed calls, which authenticates, retries and raises the SDK's errors."""

    def __init__(self, client: Any) -> None:
        self._api = check_private(TESTED, "_api_client", client)
        self._full_name = check_private(TESTED, "google.genai._transformers:t_model")
        for name in _OF_THE_API_CLIENT:
            check_private(TESTED, name, self._api)
        for name in _OF_A_RESPONSE:
            check_private(TESTED, f"google.genai._api_client:HttpResponse.{name}")

    @property
    def base_url(self) -> str:
        return str(self._api._http_options.base_url)

    @property
    def uses_mutual_tls(self) -> bool:
        """Whether sync calls go through google-auth's session, and not httpx."""
        return bool(self._api._use_google_auth_sync())

    def full_name(self, model: str) -> str:
        return str(self._full_name(self._api, model))

    def build_request(self, path: str) -> Any:
        """A request with its URL and headers, whose `data` holds only what the client adds to every body."""
        return self._api._build_request("post", path, {})

    def send(self, request: Any, body: bytes, stream: bool) -> Any:
        return self._api._retry(type(self._api)._request_once, _WithBody(self._api, body), request, stream)

    async def send_async(self, request: Any, body: bytes, stream: bool) -> Any:
        request.data = body
        return await self._api._async_request(request, stream=stream)


class _WithBody:
    """The API client as one call sees it. On Vertex its sync path takes no bytes, so they go in as it builds."""

    def __init__(self, api: Any, body: bytes) -> None:
        self._api, self._body, self._httpx_client = api, body, self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    def build_request(self, **arguments: Any) -> Any:
        return self._api._httpx_client.build_request(**{**arguments, "content": self._body})

    def send(self, request: Any, **arguments: Any) -> Any:
        return self._api._httpx_client.send(request, **arguments)
