"""A short tool loop: ask the model, run its calls, and repeat until it calls no tool."""

import asyncio
import json
import re
from collections import Counter
from dataclasses import replace

from shaketable.agents.base import Agent, AgentContext, Assignment
from shaketable.agents.skills import instruction_with_skills
from shaketable.core import bash_tool
from shaketable.core.base import Json
from shaketable.core.model import Tool, ToolCall
from shaketable.core.outcome import EndedEarly, Outcome
from shaketable.core.sandbox import ToolResult
from shaketable.faults.tools import TemplatedShellAdapter, valid_arguments
from shaketable.gateway.client import ending_for
from shaketable.mcp.client import Client, RequestFailed
from shaketable.mcp.protocol import as_object, as_objects
from shaketable.providers.base import calls_in
from shaketable.sandbox.backend import bounded_text

_ON_BASH = (
    "You work on a Linux machine through bash. Each command starts in a new shell; files and background "
    "processes stay."
)
_ON_OTHER_TOOLS = "You work through the tools that you are given."
_ON_WORKING_ALONE = "Nobody is there to answer questions. Stop when the task is done."
_DEFAULT_MAX_TURNS = 50
_MAX_MALFORMED_TURNS = 3  # in a row
_MALFORMED = 'That call could not be run. The only tool is bash, and it takes one whole "command".'
_MALFORMED_WITH_MCP = "That call could not be run. Name one of the tools, and give it a whole JSON object."
_KILL_REASONS = {
    "timeout": "it ran for more than {seconds:g} s",
    "memory": "the machine ran out of memory",
    "processes": "there were too many processes",
}
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")  # model APIs refuse these, and longer names
_LONGEST_NAME = 64


class ShellAgent(Agent):
    """The built-in agent. Its tools are `bash`, and those of the task's MCP servers."""

    tools = {bash_tool.TOOL.name: TemplatedShellAdapter("command", bash_tool.RESULT)}
    uses_mcp = can_withhold_bash = True

    async def run(self, context: AgentContext, assignment: Assignment) -> None:
        tools = _Tools(context, assignment)
        history = [context.client.dialect.user_item(await instruction_with_skills(assignment))]
        try:
            await _loop(context, tools, history)
        finally:
            context.client.record_last_results(_request(context, tools, history))


class _Tools:
    """The tools that the model is offered in one episode, and how each is run."""

    def __init__(self, context: AgentContext, assignment: Assignment) -> None:
        self._context, self._sandbox, self._has_bash = context, assignment.sandbox, assignment.tools.bash
        clients = assignment.servers.clients if assignment.servers else {}
        self.offered = [bash_tool.TOOL] if self._has_bash else []
        self.system_prompt = "\n\n".join(
            [
                f"{_ON_BASH if self._has_bash else _ON_OTHER_TOOLS} {_ON_WORKING_ALONE}",
                *(client.instructions for client in clients.values() if client.instructions),
            ]
        )
        self._served: dict[str, tuple[Client, str]] = {}  # by the model's name, the server's for a tool
        listed = [(server, tool) for server, client in clients.items() for tool in client.tools]
        uses = Counter([bash_tool.TOOL.name, *(_valid_name(tool["name"]) for _, tool in listed)])
        for server, tool in listed:
            name = _valid_name(tool["name"])
            name = _valid_name(f"mcp__{server}__{name}") if uses[name] > 1 else name
            if name not in self._served:
                self._served[name] = clients[server], tool["name"]
                schema = as_object(tool.get("inputSchema")) or {"type": "object"}
                self.offered.append(Tool(name, str(tool.get("description") or ""), schema))

    def can_run(self, call: ToolCall) -> bool:
        if call.name in self._served:
            return valid_arguments(call) is not None
        return self._has_bash and bash_tool.command_of(call) is not None

    async def result_of(self, call: ToolCall) -> str:
        """Run one tool call, and return the text of its result."""
        seconds = self._context.settings.agent_args.command_timeout_sec
        if call.name in self._served and self.can_run(call):
            return await self._call_server(call, seconds)
        if not self._has_bash or (command := bash_tool.command_of(call)) is None:
            return _MALFORMED_WITH_MCP if self._served else _MALFORMED
        done = await self._context.run_command(self._sandbox, command, record_output=False)
        reason = done.killed_for and _KILL_REASONS[done.killed_for].format(seconds=seconds)
        note = f"\n[Killed: {reason}.]" if reason else ""
        return bash_tool.write_result(ToolResult(done.output + note, done.exit_code))

    def with_valid_json(self, call: ToolCall) -> ToolCall:
        """Replace a malformed call's arguments with `{}`, for the history.

        Servers reject a history with broken JSON in it, which would make the model's mistake look like an
        outage.
        """
        if self.can_run(call) and call.arguments.strip():
            return call
        return replace(call, name=call.name or bash_tool.TOOL.name, arguments="{}")

    async def _call_server(self, call: ToolCall, seconds: float) -> str:
        client, tool = self._served[call.name]
        try:
            async with asyncio.timeout(seconds):
                text = _text_of(await client.call(tool, valid_arguments(call) or {}, call.id))
        except TimeoutError:
            text = f"Error: the tool did not answer within {seconds:g} s."
        except RequestFailed as failure:
            text = f"Error: {failure}"
        encoded = text.encode(errors="replace")
        return bounded_text(encoded, len(encoded))


async def _loop(context: AgentContext, tools: _Tools, history: list[Json]) -> None:
    dialect, malformed = context.client.dialect, 0
    turns = context.settings.max_turns or _DEFAULT_MAX_TURNS
    for _ in range(turns):
        reply = await context.client.complete_with_retries(_request(context, tools, history))
        calls = calls_in(dialect, reply.items)
        runnable = set(filter(tools.can_run, calls))
        malformed = 0 if runnable else malformed + 1
        # A reply that was cut short can still be acted on, if it holds a whole call.
        if (ending := ending_for(reply)) and (reply.stop == "refusal" or malformed):
            raise ending
        if not calls:
            return
        if malformed == _MAX_MALFORMED_TURNS:
            raise EndedEarly(
                Outcome.INVALID_OUTPUT, f"{malformed} turns in a row held no call that could run"
            )
        is_valid = all(call in runnable and call.arguments.strip() for call in calls)
        history += reply.items if is_valid else dialect.map_calls(reply.items, tools.with_valid_json)
        results = []
        try:
            for call in calls:
                results.append((call.id, await tools.result_of(call)))
        finally:  # the results so far are recorded even if time runs out
            history += dialect.result_items(results)
    raise EndedEarly(Outcome.LIMIT, f"reached max_turns ({turns})")


def _request(context: AgentContext, tools: _Tools, history: list[Json]) -> Json:
    client, system = context.client, context.system_prompt
    system = tools.system_prompt if system is None else system
    return client.dialect.request(client.model, context.settings, system, history, tools.offered)


def _valid_name(name: str) -> str:
    return _NOT_IN_A_NAME.sub("_", name)[:_LONGEST_NAME]


def _text_of(result: Json) -> str:
    """Write an MCP tool's result as text. What isn't text, such as an image, is only named."""
    if result.get("resultType") == "input_required":
        return "Error: the tool asks for input, and nobody is there to give it."
    blocks = [as_object(block.get("resource")) | block for block in as_objects(result.get("content"))]
    text = "\n".join(str(block.get("text", f"[{block.get('uri') or block.get('type')}]")) for block in blocks)
    if not text and "structuredContent" in result:
        text = json.dumps(result["structuredContent"], ensure_ascii=False)
    return f"Error: {text}" if result.get("isError") else text
