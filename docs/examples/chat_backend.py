"""A streaming chat backend. It keeps nothing in the process, so any worker can serve any request.

TURNSTORE_DB=chats.db uvicorn --app-dir docs/examples chat_backend:app --workers 4
"""

import json
import logging
import os
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

import anthropic
from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.responses import JSONResponse, StreamingResponse

import turnstore

ASSISTANT = turnstore.Profile(name="assistant", wire="anthropic", model="claude-sonnet-5-5", system="Be brief.")
STATUSES = {
    turnstore.InvalidInput: 400,
    turnstore.NotFound: 404,
    turnstore.Erased: 404,
    turnstore.BranchBusy: 409,
    turnstore.Conflict: 409,
}


@asynccontextmanager
async def lifespan(app):
    database = os.environ.get("TURNSTORE_DB", "chats.db")
    async with turnstore.open_async(database) as app.state.store, anthropic.AsyncAnthropic() as app.state.client:
        yield


app = FastAPI(lifespan=lifespan)


async def refuse(request, error):
    return JSONResponse({"detail": error.cause}, STATUSES[type(error)])


for error in STATUSES:
    app.add_exception_handler(error, refuse)


async def current_user(x_user: Annotated[str, Header(min_length=1)]):
    """Put your own sign-in here. This header is safe only behind a proxy that sets it."""
    return x_user


User = Annotated[str, Depends(current_user)]


async def owned_branch(branch: str, user: User):
    return await app.state.store.branch(branch, ASSISTANT, owner=user)  # another user's branch is NotFound


async def until_sent():
    """Whatever enters this stack is closed after the response, even if the browser has gone."""
    async with AsyncExitStack() as stack:
        yield stack


Chat = Annotated[turnstore.AsyncBranch, Depends(owned_branch)]
Stack = Annotated[AsyncExitStack, Depends(until_sent)]
Text = Annotated[str, Body(embed=True, pattern=r"\S")]


@app.post("/chats")
async def create(user: User):
    chat = await app.state.store.conversation(profile=ASSISTANT, owner=user)
    return {"branch": chat.id}


@app.get("/chats")
async def chats(user: User, cursor: str | None = None):
    page = await app.state.store.conversations(owner=user, limit=50, cursor=cursor)
    return {"chats": [{"branch": chat.latest_branch, "title": chat.title} for chat in page], "cursor": page.cursor}


@app.get("/chats/{branch}")
async def history(chat: Chat, cursor: str | None = None):
    page = await chat.transcript(limit=50, reverse=True, cursor=cursor)
    said = [message for message in reversed(page) if not message.notice]  # notices are written for the model
    messages = [{"point": m.point, "role": m.role, "text": m.text, "partial": m.partial} for m in said]
    return {"messages": messages, "cursor": page.cursor}


@app.post("/chats/{branch}/messages")
async def say(chat: Chat, text: Text, stack: Stack, idempotency_key: Annotated[str | None, Header()] = None):
    return await respond(stack, chat.turn(text, key=idempotency_key))


@app.post("/chats/{branch}/messages/{point}/edit")
async def edit(chat: Chat, point: int, text: Text, stack: Stack):
    await require_question(chat, point)
    fork = await chat.fork(before=point, profile=ASSISTANT)
    return await respond(stack, fork.turn(text))


@app.post("/chats/{branch}/messages/{point}/regenerate")
async def regenerate(chat: Chat, point: int, stack: Stack):
    await require_question(chat, point)
    fork = await chat.fork(at=point, profile=ASSISTANT)
    return await respond(stack, fork.turn())


@app.post("/chats/{branch}/stop")
async def stop(chat: Chat):
    return {"stopped": await chat.interrupt()}


async def require_question(chat, point):
    if (await chat.message(point)).role != "user":
        raise HTTPException(400, f"Point {point} is not a message of yours.")


async def respond(stack, opening):
    turn = await stack.enter_async_context(opening)  # before the response begins, so that a busy branch is a 409
    lines = (json.dumps(event) + "\n" async for event in events(turn))
    return StreamingResponse(lines, media_type="application/x-ndjson")


async def events(turn):
    yield {"branch": turn.branch}
    try:
        while True:  # A retried request finds its turn done, and is still streamed the recorded text.
            async with turn.stream(app.state.client) as stream:
                async for text in stream.text:
                    yield {"text": text}
            if turn.done:
                break
    except turnstore.Interrupted:
        yield {"end": "stopped"}
    except (turnstore.StreamCut, anthropic.APIError):
        logging.exception("The model call failed")
        yield {"end": "failed"}
    else:
        yield {"end": "done"}
