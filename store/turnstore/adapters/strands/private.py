"""Every private name of Strands that this backend relies on. Each is used where Strands has no public way."""

from strands import Agent
from strands.session import SessionManager

from turnstore.extend import Tested, check_private, check_version

TESTED = Tested("strands-agents", "1.63.0", "1.72.0")


def check_strands() -> None:
    check_version(TESTED)
    check_private(TESTED, "strands:Agent._metadata")


def check_agent(agent: Agent) -> None:
    """These names belong to each agent, so they cannot be checked until there is one."""
    for name in ("_checkpoint", "_session_manager"):
        check_private(TESTED, name, agent)


def resumes_checkpoint(agent: Agent) -> bool:
    """No hook is shown the prompt that resumes a checkpoint."""
    return agent._checkpoint is not None


def take_cache_key_from(agent: Agent, manager: SessionManager) -> None:
    """Makes the agent derive its cache key from this manager's `session_id`, and leaves `agent.session_id` alone.

    Strands reads the id from here for each request. Middleware would miss the requests for a summary.
    """
    agent._session_manager = manager
