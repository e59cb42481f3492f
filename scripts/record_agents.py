"""Runs Codex, opencode and pi through `turnstore run`, for two turns with a tool call in each, and checks the record.

Install them first: npm install --prefix FOLDER @openai/codex opencode-ai @mariozechner/pi-coding-agent

They run against the test provider, in a network namespace that has loopback alone, each with an empty environment and
a new home folder. That needs Linux, `unshare` and `ip`.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import turnstore
from support.provider import Say, Server, environment

QUESTIONS = ("List the files", "And again")
PORT = 8643  # Nothing else listens in the namespace. pi reads its address from a file, so it must be known.
PROXY = f"http://127.0.0.1:{PORT}"


class Agent(NamedTuple):
    command: list  # The question follows this.
    resuming: list  # These words go before a later question.
    files: dict  # Its settings, by their paths in its home folder. `{upstream}` stands for the provider's address.
    sessions: str | None = None  # This matches its session files, if turnstore imports them.


def pi_on(api, base):
    models = {"anthropic-messages": "claude-sonnet-4-5", "google-generative-ai": "gemini-3.5-flash"}
    model = models.get(api, "gpt-5.5")
    provider = {"baseUrl": PROXY + base, "api": api, "apiKey": "test-key-default", "models": [{"id": model}]}
    files = {".pi/agent/models.json": json.dumps({"providers": {"test": provider}})}
    command = ["pi", "--provider", "test", "--model", model, "--print"]
    return Agent(command, ["--continue"], files, ".pi/agent/sessions/**/*.jsonl")


CODEX = Agent(["codex", "exec", "--skip-git-repo-check"], ["resume", "--last"], {}, ".codex/sessions/**/*.jsonl")
GATEWAY = """model_provider = "gateway"
[model_providers.gateway]
name = "Gateway"
base_url = "{upstream}/v1"
env_key = "OPENAI_API_KEY"
"""
AGENTS = {
    "codex": CODEX,
    "codex-gateway": CODEX._replace(
        command=[*CODEX.command, "-c", "model=gpt-5.5"], files={".codex/config.toml": GATEWAY}
    ),
    "opencode": Agent(["opencode", "run", "--model", "anthropic/claude-sonnet-4-5"], ["--continue"], {}),
    "pi-anthropic": pi_on("anthropic-messages", "/anthropic"),
    "pi-chat": pi_on("openai-completions", "/openai"),
    "pi-responses": pi_on("openai-responses", "/openai"),
    "pi-gemini": pi_on("google-generative-ai", "/gemini/v1beta"),
}


def call_a_tool_then_answer(request):
    history = next(request.json[key] for key in ("messages", "input", "contents") if key in request.json)
    last = json.dumps(next(item for item in reversed(history) if item.get("type") != "configuration_update"))
    if b"tools" not in request.body or "title generator" in json.dumps(request.json.get("system")):
        return Say("Listing files")
    if not any(question in last for question in QUESTIONS):
        return Say()
    if b"exec_command" in request.body:
        return Say(calls=[("exec_command", {"cmd": "ls"})])
    return Say(calls=[("bash", {"command": "ls", "description": "Lists the files"})])


def record(agent, programs, home):
    """Takes the agent's turns. Returns the bodies that the provider received, and its reasons for refusing any."""
    work = home / "work"
    work.mkdir(parents=True)
    (work / "notes.txt").touch()
    with Server() as server:
        server.provider.brain = call_a_tool_then_answer
        for name, text in agent.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text.replace("{upstream}", server.url))
        path = os.pathsep.join([str(programs), str(Path(shutil.which("node")).parent), "/usr/bin", "/bin"])
        given = {name: value for name, value in environment(server.url).items() if not name.startswith("AWS_")}
        given |= {"HOME": str(home), "PATH": path, "CODEX_API_KEY": given["OPENAI_API_KEY"]}
        given |= {"AWS_EC2_METADATA_DISABLED": "true", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        run = [sys.executable, "-m", "turnstore", "run", "--db", home / "recorded.db", "--port", str(PORT), "--"]
        for question, words in zip(QUESTIONS, ([], agent.resuming), strict=True):
            with (home / "output.txt").open("a") as output:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                command = [*run, *agent.command, *words, question]
                subprocess.run(command, env=given, cwd=work, timeout=300, check=True, **streams)
        return [request.body for request in server.provider.received], server.provider.refusals


def said(branch):
    """The dialogue. A session file need not hold the instructions that its agent sends as messages."""
    messages = (message for message in branch.transcript() if message.role != "system")
    return [(m.role, m.text, [(call.name, call.arguments) for call in m.tool_calls]) for m in messages]


def checks(agent, home, sent, refusals):
    with turnstore.open(home / "recorded.db") as store:
        listings = store.conversations()
        chat = store.conversation(listings[0].id)
        nodes = list(chat.tree())
        requests = [request for node in nodes for request in store.branch(node.id).requests()]
        yield "the provider refused nothing", not refusals
        yield f"all {len(sent)} requests replay", sorted(store.replay(r.id).body for r in requests) == sorted(sent)
        yield "it is one conversation", len(listings) == 1 and all(node.helper for node in nodes[1:])
        yield "it has both tool calls", sum(len(message.tool_calls) for message in chat.transcript()) == 2
        yield "it is listed under the question", listings[0].title.strip('"') == QUESTIONS[0]
        yield "the ledger shows no break", not chat.ledger(forks=True).breaks
        yield "it verifies", store.verify().ok
        if agent.sessions:
            yield "its session files import to the same transcript", imported(agent, home) == [said(chat)]


def imported(agent, home):
    database, files = home / "imported.db", sorted(home.glob(agent.sessions))
    command = [sys.executable, "-m", "turnstore", "import", "--db", database, *files]
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        return None
    with turnstore.open(database) as store:
        return [said(store.conversation(listing.id)) for listing in store.conversations()]


def enter_namespace():
    """Starts this script again in a new network namespace, and goes on only once loopback is all that it has."""
    if not os.environ.get("IN_NAMESPACE"):
        unshare = ["unshare", "--net", *["--map-root-user"] * bool(os.getuid())]
        os.execvpe("unshare", [*unshare, sys.executable, *sys.argv], os.environ | {"IN_NAMESPACE": "1"})
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("The namespace has other interfaces than loopback, so no agent was run.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main():
    parser = argparse.ArgumentParser(
        "scripts/record-agents", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="the folder that npm installed them in")
    parser.add_argument("agents", nargs="*", metavar="AGENT", help=f"any of {', '.join(AGENTS)}; all by default")
    args = parser.parse_args()
    if unknown := set(args.agents) - set(AGENTS):
        parser.error(f"there is no agent {unknown.pop()!r}")
    enter_namespace()
    homes, failed = Path(mkdtemp(prefix="homes-", dir=args.folder.resolve())), False
    print(f"Their home folders, with their output and the databases, are in {homes}")
    for name in args.agents or AGENTS:
        agent, home = AGENTS[name], homes / name
        for claim, holds in checks(agent, home, *record(agent, args.folder.resolve() / "node_modules/.bin", home)):
            print(f"{name:14} {'ok    ' if holds else 'FAILED'} {claim}", flush=True)
            failed = failed or not holds
    sys.exit(failed)


if __name__ == "__main__":
    main()
