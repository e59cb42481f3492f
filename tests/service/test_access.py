import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from support.agents import profile, talk
from support.serving import READER, STRANGER, TOKENS, WRITER, bearer, client_for
from turnstore import InvalidInput, Store
from turnstore.service import Access, Tokens, create_app
from turnstore.service.access import parse_tokens


@pytest.fixture
def client(memory):
    talk(memory.conversation("ticket-42", profile(), owner="user-7"), "classified")
    with client_for(memory) as client:
        yield client


def calls(client, token):
    """Every route, with the example of its body, aimed at the stored conversation."""
    document = client.get("/openapi.json").json()
    params = dict.fromkeys(("request", "earlier", "later"), "ticket-42@5") | {"branch": "ticket-42", "q": "classified"}
    for path, methods in document["paths"].items():
        for method, operation in methods.items() if path != "/health" else ():
            body = None
            for content in operation.get("requestBody", {}).get("content", {}).values():
                name = content["schema"].get("anyOf", [content["schema"]])[0].get("$ref", "").rpartition("/")[2]
                body = document["components"]["schemas"][name]["examples"][0] if name else content["example"]
            headers = bearer(token) | {"Turnstore-Turn": "t"}
            taken = {parameter["name"] for parameter in operation.get("parameters", ())}
            offered = (
                params
                | {"seconds": 0, "all": True, "point": 4}
                | ({"content": True} if "changes" in path else {"after": 0})
            )
            query = {name: value for name, value in offered.items() if name in taken}
            yield method, path, client.request(method, path, params=query, json=body, headers=headers)


@pytest.mark.parametrize("token", ["", WRITER[:-1]])
def test_no_route_answers_without_a_token(client, token):
    answers = list(calls(client, token))
    assert len(answers) > 40
    assert {(response.status_code, response.json()["error"]["type"]) for *_, response in answers} == {
        (401, "Unauthorized")
    }


def test_no_route_reaches_another_tenant(client, memory):
    before = memory.seal().heads
    for _, path, response in calls(client, STRANGER):
        assert "classified" not in response.text, path
        if path == "/v1/conversations" and response.request.method == "POST":
            memory.tenant("other").erase("ticket-42")
        elif "branch" in path or path.startswith(("/v1/turn", "/v1/request", "/v1/diff")):
            assert response.status_code in (404, 410), path
    assert memory.seal().heads == before


def test_a_read_only_token_reads_everything_and_writes_nothing(client, memory):
    before = memory.seal().heads
    for method, path, response in calls(client, READER):
        assert response.status_code == (
            200 if method == "get" or path in ("/v1/verify", "/v1/request/body") else 403
        ), path
    assert memory.seal().heads == before


@pytest.mark.parametrize(
    ("method", "address", "body", "named"),
    [
        ("POST", "erase?dry_run=true", {"owner": "user-7"}, "dry_run"),
        ("POST", "branch/delete?branch=ticket-42&dry_run=true", None, "dry_run"),
        ("POST", "branch/fork?branch=ticket-42&at=4", {}, "'at'"),
        ("GET", "export?conversations=another", None, "conversations"),
        ("POST", "erase", {"before": 20200331120000}, "2026-03-31"),
        ("POST", "erase", {"before": "20200331120000"}, "2026-03-31"),
        ("GET", "conversations?since=2999", None, "2026-03-31"),
    ],
)
def test_a_misplaced_option_or_a_time_of_bare_digits_is_refused_and_not_guessed_at(
    client, memory, method, address, body, named
):
    before = memory.seal().heads
    response = client.request(method, f"/v1/{address}", json=body)
    assert response.status_code == 422 and named in response.json()["error"]["cause"]
    assert memory.seal().heads == before


def test_a_time_may_be_a_date_or_name_its_zone(client):
    for time, found in (("2020-03-31", []), ("2999-03-31T14:00+02:00", ["ticket-42"])):
        assert client.post("/v1/erase", json={"before": time, "dry_run": True}).json()["conversations"] == found
        assert [each["id"] for each in client.get("/v1/conversations", params={"until": time}).json()["items"]] == found


def test_one_tenant_s_key_is_not_another_s(client, memory):
    memory.tenant("other").conversation("ticket-42", profile())
    for token in (WRITER, STRANGER):
        headers = bearer(token) | {"Idempotency-Key": "k"}
        client.post("/v1/branch/append?branch=ticket-42", json={"messages": ["Hi"]}, headers=headers)
    assert len(memory.tenant("other").branch("ticket-42").transcript()) == 1


def test_every_answer_is_locked_down_and_every_error_has_one_shape(client, monkeypatch):
    monkeypatch.setattr(Store, "seal", lambda _: 1 / 0)
    client = TestClient(client.app, headers=bearer(WRITER), raise_server_exceptions=False)
    for path, status in {
        "docs": 404,
        "v1/erase": 405,
        "v1/branch": 422,
        "v1/branch?branch=x": 404,
        "v1/seal": 500,
    }.items():
        response = client.get(path)
        assert (response.status_code, list(response.json()["error"])) == (status, ["type", "cause", "remedy"])
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert (response.headers["X-Content-Type-Options"], response.headers["Cache-Control"]) == (
            "nosniff",
            "no-store",
        )
    assert client.get("/health", headers=bearer("")).json() == {"ok": True}


@pytest.mark.parametrize(
    ("headers", "status", "reads"),
    [(bearer(WRITER) | {"Content-Length": "1001"}, 413, 0), (bearer(WRITER), 413, 3), ({}, 401, 0)],
)
async def test_a_body_is_read_no_further_than_it_must_be(memory, headers, status, reads):
    read, sent = [], []

    async def receive():
        read.append(1)
        return {"type": "http.request", "body": b" " * 400, "more_body": len(read) < 50}

    async def send(message):
        sent.append(message)

    raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": "http", "method": "POST", "path": "/v1/conversations", "query_string": b"", "headers": raw}
    await create_app(memory, TOKENS, max_body=1000)(scope, receive, send)
    assert (sent[0]["status"], len(read)) == (status, reads)


def test_a_mounted_service_takes_tenant_and_access_from_its_host(memory):
    memory.tenant("acme").conversation("theirs", profile())
    host, sessions = FastAPI(), {"good": Access("acme"), "odd": True}
    host.mount("/chats", create_app(memory, lambda request: sessions.get(request.headers.get("session"))))
    client = TestClient(host)
    assert client.get("/chats/v1/conversations", headers={"session": "good"}).json()["items"][0]["id"] == "theirs"
    assert client.get("/chats/v1/conversations", headers={"session": "odd"}).status_code == 401
    assert client.get("/chats/v1/conversations").status_code == 401


def test_a_comment_after_a_tenant_is_not_taken_for_its_name():
    with pytest.raises(InvalidInput, match=r"Line 2 .* comment"):
        parse_tokens("one read c#\ntwo write acme  # Ann's laptop")


def test_a_file_of_tokens_is_read_as_people_type_it_and_never_quoted():
    assert parse_tokens("# ours\r\n\r\n one\tREAD  Acme Ltd \r\ntwo write b") == {
        "one": Access("Acme Ltd", True),
        "two": Access("b"),
    }
    for text in ("hunter2 admin a", "hunter2 read", "hunter2 read a\nhunter2 write b", "hunter2 read a", ""):
        with pytest.raises(InvalidInput) as refused:
            Tokens(parse_tokens(text))
        assert "hunter2" not in str(refused.value)
