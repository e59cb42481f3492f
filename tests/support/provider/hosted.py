"""Anthropic's own tools, whose calls and results both lie in the model's messages."""

from .exchange import need

CONTAINER = "container_test"
CODE_CALLER = "code_execution_20260120"


def _is_call(block):
    return block["type"] in ("server_tool_use", "mcp_tool_use")


def check(body, turns):
    runs_code = any(call["name"].endswith("code_execution") for call in pending(turns).values())
    container = body.get("container")
    need(not isinstance(container, dict) or container.keys() != {"id"}, "container: should be a valid string")
    named = container.get("id") if isinstance(container, dict) else container
    need(named or not runs_code, "container_id is required when there are pending tool uses from code execution")


def pending(turns):
    """A call may lack its result only while all that the user has sent since are results for the user's own tools."""
    waiting = {}
    for index, role, blocks in turns:
        is_input = role == "user" and any(block["type"] != "tool_result" for block in blocks)
        need(not (is_input and waiting), f"messages.{index}: {list(waiting)} were found without their result blocks")
        for block in blocks:
            if block["type"] == "compaction":  # The server ignores all that precedes it.
                waiting.clear()
            elif _is_call(block):
                waiting[block["id"]] = block
            elif block["type"].endswith("_tool_result"):
                found = waiting.pop(block["tool_use_id"], None)
                need(found, f"messages.{index}: unexpected {block['type']} for {block['tool_use_id']!r}")
    return waiting


def call(uid):
    return {"type": "server_tool_use", "id": f"srvtoolu_{uid}", "name": "code_execution", "input": {"code": "go()"}}


def result(call_id):
    outcome = {"type": "code_execution_result", "stdout": "ran", "stderr": "", "return_code": 0, "content": []}
    return {"type": "code_execution_tool_result", "tool_use_id": call_id, "content": outcome}
