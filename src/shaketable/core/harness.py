"""Outside agents: programs with an agent loop of their own."""

from shaketable.core.base import Written
from shaketable.core.hashing import digest
from shaketable.core.model import Api

PROGRAMS = "/opt/agent"  # where a sandbox has the built-in ones
CLI_APIS: dict[str, Api] = {"claude-code": "anthropic", "codex": "openai-responses"}


class Harness(Written):
    """An `[agents.NAME]` table."""

    command: str
    api: Api = "openai-chat"
    install: str | None = None
    env: dict[str, str] = {}
    tools: dict[str, str] = {}  # each shell tool, and the argument that holds its command
    result: str = "{output}"


def api_of(agent: str, harnesses: dict[str, Harness]) -> Api | None:
    """None for an agent of our own, which speaks them all."""
    return harnesses[agent].api if agent in harnesses else CLI_APIS.get(agent)


def home_of(agent: int) -> str:
    return f"/home/{digest('home', agent)[:8]}"
