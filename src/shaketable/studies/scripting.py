"""Write a scripted model as a generator that yields commands and is sent their results."""

from collections.abc import Callable, Generator

from shaketable.core.base import Json
from shaketable.core.fault import ToolResult
from shaketable.core.model import Script
from shaketable.wire import bash_tool

Steps = Generator[str, ToolResult, str]


def script(policy: Callable[[], Steps]) -> Script:
    """The policy starts afresh on each turn, so it can know only what the messages show."""

    def reply(messages: list[Json]) -> Json:
        results = [bash_tool.read_result(m["content"]) for m in messages if m["role"] == "tool"]
        steps = policy()
        try:
            command = next(steps)
            for result in results:
                command = steps.send(result)
        except StopIteration as end:
            return {"content": end.value}
        function = {"name": bash_tool.TOOL.name, "arguments": {"command": command}}
        return {"tool_calls": [{"id": f"call_{len(results) + 1}", "function": function}]}

    return reply
