import pytest

from support.agents import profile, talk, texts
from turnstore import NotFound

USES = {
    "conversation": lambda store, request: store.conversation("chat"),
    "branch": lambda store, request: store.branch("chat"),
    "fork": lambda store, request: store.branch("side"),
    "replay": lambda store, request: store.replay(request),
}


def test_another_tenants_id_looks_like_a_missing_one(database):
    def errors(store, request):
        found = []
        for use in USES.values():
            with pytest.raises(NotFound) as raised:
                use(store, request)
            found.append(str(raised.value))
        return found

    acme = database.open(tenant="acme")
    chat = database.open(tenant="elsewhere").conversation("chat", profile())
    request = talk(chat, "Hello").id
    before = errors(acme, request), errors(acme.tenant("ACME"), request)
    talk(owned := acme.conversation("chat", profile()), "Hello")
    owned.fork(id="side")
    assert acme.replay(request).body
    assert (errors(acme.tenant("ACME"), request), errors(database.open(), request)) == before


def test_tenants_that_use_the_same_ids_and_keys_share_nothing(store):
    names = ["acme", "acme/chat", "zenith"]
    chats = {name: store.tenant(name).conversation("chat", profile("openai-chat")) for name in names}
    with chats["acme"].fork(id="busy").turn("Holds only its own branch"):
        talk(chats["zenith"].fork(id="busy"), "Hello")
    requests = {name: talk(chat, f"From {name}", key="k") for name, chat in chats.items()}
    for name, chat in chats.items():
        assert texts(chat.fork(id="side").messages()) == [f"From {name}", f"About From {name}"]
        assert store.tenant(name).replay(requests["acme"].id).body == requests[name].body
    assert len({request.body.partition(b"prompt_cache_key")[2][:30] for request in requests.values()}) == 3


def test_closing_a_tenants_view_leaves_the_store_open(store):
    with store.tenant("acme") as acme:
        acme.conversation("chat", profile())
    assert store.tenant("acme").branch("chat").id == "chat"
