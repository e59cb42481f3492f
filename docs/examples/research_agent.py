"""An agent that researches a folder of notes, with parallel tool calls, parallel forks and compaction.

python docs/examples/research_agent.py NOTES "Why did sales fall?" "pricing" "competitors"
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic

import turnstore


def takes(argument):
    return {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}


RESEARCHER = turnstore.Profile(
    name="researcher",
    wire="anthropic",
    model="claude-sonnet-5-5",
    system="Answer from the notes, and name those that you used.",
    tools=[
        turnstore.Tool("search", "Names the notes that hold a phrase.", takes("phrase")),
        turnstore.Tool("read", "Gives the text of a note.", takes("name")),
    ],
)


class Agent:
    def __init__(self, client, notes, budget=100_000, steps=20):
        self.client, self.notes, self.budget, self.steps = client, notes, budget, steps

    def research(self, chat, question, angles):
        self.ask(chat, f"Gather the background to this question: {question}")

        # Each fork extends the parent's last request, so the background is read from the provider's cache.
        forks = [chat.fork(boundary="You are one of several researchers. Keep to your own angle.") for _ in angles]
        with ThreadPoolExecutor() as pool:
            findings = list(pool.map(self.ask, forks, angles))

        reports = [f"Findings on {angle}: {found}" for angle, found in zip(angles, findings, strict=True)]
        return self.ask(chat, "\n\n".join([*reports, f"Now answer: {question}"]))

    def ask(self, branch, prompt):
        reply = self.run_turn(branch, prompt)
        if branch.forked_at is None and reply.usage.total_input > self.budget:  # a fork is not used again
            helper = branch.fork()
            summary = self.run_turn(helper, "Summarise all that we have learnt, with sources. Call no tools.")
            branch.compact(summary.text, through=helper.forked_at)
        return reply.text

    def run_turn(self, branch, prompt):
        with branch.turn(prompt) as turn, ThreadPoolExecutor() as pool:
            for _ in range(self.steps):
                reply = turn.send(self.client)
                if turn.done:
                    return reply
                # Each result is stored as it comes, and they are sent in the order of the calls.
                list(pool.map(lambda call: self.run_tool(turn, call), reply.tool_calls))
        raise RuntimeError(f"No answer on {branch.id} after {self.steps} model calls.")

    def run_tool(self, turn, call):
        try:
            result = {"search": self.search, "read": self.read}[call.name](**call.arguments)
        except Exception as error:  # the model can often put its own mistake right
            turn.tool_result(call.id, repr(error), is_error=True)
        else:
            turn.tool_result(call.id, result)

    def search(self, phrase):
        return {"notes": [name for name, text in self.notes.items() if phrase.casefold() in text.casefold()]}

    def read(self, name):
        return self.notes[name]


def main(folder, question, *angles):
    notes = {path.name: path.read_text(encoding="utf-8") for path in sorted(Path(folder).glob("*.md"))}
    with turnstore.open(os.environ.get("TURNSTORE_DB", "chats.db")) as store, anthropic.Anthropic() as client:
        chat = store.conversation(profile=RESEARCHER)
        print(Agent(client, notes).research(chat, question, angles))
        for entry in chat.ledger(forks=True):
            print(entry.request, entry.status, f"{entry.usage.cache_read} of {entry.usage.total_input} tokens cached")


if __name__ == "__main__":
    main(*sys.argv[1:])
