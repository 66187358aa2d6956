"""The tools that can be faulted, for each agent."""

from shaketable.core.harness import Harness
from shaketable.wire import bash_tool
from shaketable.wire.tools import claude_code, codex
from shaketable.wire.tools.form import Forms
from shaketable.wire.tools.templated import TemplatedShell

_BUILT_IN: dict[str, Forms] = {
    "shell": {bash_tool.TOOL.name: TemplatedShell("command", bash_tool.RESULT)},
    "claude-code": claude_code.FORMS,
    "codex": codex.FORMS,
}


def forms_of(agent: str, harness: Harness | None) -> Forms:
    if harness is None:
        return _BUILT_IN.get(agent, {})
    return {tool: TemplatedShell(argument, harness.result) for tool, argument in harness.tools.items()}
