"""An auditor's replay: checks a conversation against a seal, then shows each request and what came back.

python docs/examples/audit_replay.py chats.db monday.seal.json ticket-42
"""

import argparse
import json
import sys

import turnstore


def open_source(source, tenant):
    if not source.endswith(".jsonl"):
        return turnstore.open(source, tenant=tenant, create=False)
    store = turnstore.open(":memory:", tenant=tenant)
    store.restore(source, all_tenants=True)
    return store


def exchanges(store, conversation):
    """Every request once, in order of time. A deleted branch's survive where a fork inherits them."""
    branches = [store.branch(node.id) for node in store.tree(conversation) if not node.deleted]
    requests = {request.id: request for branch in branches for request in branch.requests(inherited=True)}
    for request in sorted(requests.values(), key=lambda request: request.time):
        yield {
            "request": request.id,
            "time": request.time.isoformat(),
            "agent": request.agent,
            "outcome": request.outcome,
            "erased": request.erased,
            "sent": None if request.erased else request.body.decode(),  # checked against its SHA-256
            "received": request.response,
            "error": request.error,
        }


def audit(store, seal, conversation):
    report = store.verify(conversation, seal=seal)
    for finding in [*report.problems, *report.erasures]:  # a seal allows erasures, so check that each was ordered
        print(ascii(finding), file=sys.stderr)
    if report.unsealed:
        print(f"Not covered by the seal: {report.unsealed!a}", file=sys.stderr)
    if not report.ok or report.unsealed:
        return 1
    if store.status(conversation) != "erased":
        for exchange in exchanges(store, conversation):
            print(json.dumps(exchange))
    return 0


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a SQLite file, a postgresql:// URL or a .jsonl bundle")
    parser.add_argument("seal")
    parser.add_argument("conversation")
    parser.add_argument("--tenant", default="default")
    options = parser.parse_args(arguments)
    try:
        with open_source(options.source, options.tenant) as store:
            return audit(store, options.seal, options.conversation)
    except turnstore.TurnstoreError as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
