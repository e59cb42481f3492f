"""The official SDKs' clients, pointed at a Server (or its URL) with dummy credentials and no retries.

Each factory takes `account=`, and passes other keywords to the client. Those whose SDK has an async client take
`asynchronous=True`; google-genai's is the `.aio` of its client.
"""

import ssl
from functools import cache

KEY_PREFIX = "test-key-"
MODELS = {
    "anthropic": "claude-opus-5-5",
    "openai-chat": "gpt-5.5",
    "openai-responses": "gpt-5.6",
    "bedrock-converse": "us.anthropic.claude-opus-5-5",
    "gemini": "gemini-3.5-flash",
}
OTHER_MODELS = {
    "anthropic": "claude-sonnet-5-5",
    "openai-chat": "gpt-4.1",
    "openai-responses": "gpt-5.4",
    "bedrock-converse": "us.anthropic.claude-sonnet-5-5",
    "gemini": "gemini-3.1-pro-preview",
}
_REGION = "us-east-1"
_SECRET = "test-secret"


def key(account="default"):
    return KEY_PREFIX + account


def _url(server):
    return getattr(server, "url", server)


def environment(url):
    """Variables that point clients made with no arguments at the server."""
    url = _url(url)
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_BEDROCK_BASE_URL": url,
        "ANTHROPIC_API_KEY": key(),
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": key(),
        "AWS_ENDPOINT_URL": url,
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": url,
        "AWS_ACCESS_KEY_ID": key(),
        "AWS_SECRET_ACCESS_KEY": _SECRET,
        "AWS_REGION": _REGION,
        "AWS_DEFAULT_REGION": _REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOOGLE_GEMINI_BASE_URL": url,
        "GOOGLE_VERTEX_BASE_URL": url,
        "GOOGLE_API_KEY": key(),
    }


def for_wire(wire, server, **options):
    factories = {"anthropic": anthropic, "bedrock-converse": bedrock, "gemini": gemini}
    return (factories | {"openai-chat": openai, "openai-responses": openai})[wire](server, **options)


def _make(sdk, name, asynchronous, options, **defaults):
    return getattr(__import__(sdk), "Async" * asynchronous + name)(**{"max_retries": 0, **defaults, **options})


def anthropic(server, *, account="default", asynchronous=False, **options):
    return _make("anthropic", "Anthropic", asynchronous, options, base_url=_url(server), api_key=key(account))


def anthropic_bedrock(server, *, account="default", asynchronous=False, **options):
    credentials = {"aws_access_key": key(account), "aws_secret_key": _SECRET, "aws_region": _REGION}
    return _make("anthropic", "AnthropicBedrock", asynchronous, options, base_url=_url(server), **credentials)


def anthropic_vertex(server, *, account="default", asynchronous=False, **options):
    credentials = {"access_token": key(account), "project_id": "test-project", "region": "us-east5"}
    return _make("anthropic", "AnthropicVertex", asynchronous, options, base_url=f"{_url(server)}/v1", **credentials)


def openai(server, *, account="default", asynchronous=False, **options):
    return _make("openai", "OpenAI", asynchronous, options, base_url=f"{_url(server)}/v1", api_key=key(account))


def azure_openai(server, *, account="default", asynchronous=False, **options):
    settings = {"azure_endpoint": _url(server), "api_key": key(account), "api_version": "2025-04-01-preview"}
    return _make("openai", "AzureOpenAI", asynchronous, options, **settings)


@cache
def _aws_session():
    """One for all clients, since each session reads the service model anew."""
    import boto3

    return boto3.Session(aws_access_key_id=key(), aws_secret_access_key=_SECRET, region_name=_REGION)


def bedrock(server, *, account="default", max_retries=0, **config):
    from botocore.config import Config

    return _aws_session().client(
        "bedrock-runtime",
        endpoint_url=_url(server),
        aws_access_key_id=key(account),
        aws_secret_access_key=_SECRET,
        config=Config(retries={"total_max_attempts": max_retries + 1}, **config),
    )


def _google_options(server, http_options):
    # Loading the certificate bundle is most of the cost of a client, and plain HTTP needs none.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    arguments = {"client_args": {"verify": context}, "async_client_args": {"verify": context, "ssl": context}}
    return {"base_url": _url(server), **arguments, **http_options}


def gemini(server, *, account="default", **http_options):
    from google import genai

    return genai.Client(vertexai=False, api_key=key(account), http_options=_google_options(server, http_options))


def gemini_vertex(server, *, account="default", **http_options):
    from google import genai
    from google.oauth2.credentials import Credentials

    return genai.Client(
        vertexai=True,
        project="test-project",
        location="us-central1",
        credentials=Credentials(key(account)),
        http_options=_google_options(server, http_options),
    )
