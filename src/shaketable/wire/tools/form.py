"""What the gateway must know of a tool to fault it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

from shaketable.core.base import Json
from shaketable.core.fault import Action, Fault, ToolResult
from shaketable.core.model import RawResult, ToolCall
from shaketable.wire import untrusted


class Form(ABC):
    @abstractmethod
    def action(self, call: ToolCall) -> Action | None:
        """None for a call that is malformed."""

    @abstractmethod
    def altered(self, call: ToolCall, fault: Fault) -> ToolCall:
        """What the harness is given instead, which may be the call itself."""

    @abstractmethod
    def read(self, raw: RawResult) -> ToolResult: ...

    @abstractmethod
    def write(self, result: ToolResult, like: RawResult) -> RawResult:
        """`like` is what really came back, whose framing is kept."""

    def success(self, call: ToolCall, raw: RawResult) -> ToolResult:
        """What the call would have said had it run, and had nothing to print."""
        return ToolResult("", 0)


Forms = Mapping[str, Form]


class ShellForm(Form):
    """A tool with one argument that holds a shell command."""

    def __init__(self, argument: str) -> None:
        self._argument = argument

    def action(self, call: ToolCall) -> Action | None:
        command = arguments_of(call).get(self._argument)
        return (
            Action(call.name, "shell", command) if isinstance(command, str) and "\0" not in command else None
        )

    def altered(self, call: ToolCall, fault: Fault) -> ToolCall:
        if not fault.runs:
            return with_arguments(call, {self._argument: "true"})
        arguments = arguments_of(call)
        asked = arguments[self._argument]
        instead = fault.command(asked)
        return call if instead == asked else with_arguments(call, arguments | {self._argument: instead})


def arguments_of(call: ToolCall) -> Json:
    try:
        arguments = untrusted.loads(call.arguments)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def with_arguments(call: ToolCall, arguments: Json) -> ToolCall:
    return replace(call, arguments=json.dumps(arguments))
