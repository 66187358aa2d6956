"""Tool adapters, which translate between an agent's own tool format and what a fault works on.

An agent lists its adapters in `Agent.tools`, and a tool without one is never faulted. For a tool that runs a
shell command, `TemplatedShellAdapter` is usually enough. For any other, subclass `ToolAdapter`.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from shaketable.core import untrusted
from shaketable.core.base import Json
from shaketable.core.model import RawResult, ToolCall
from shaketable.core.sandbox import ToolResult
from shaketable.faults.base import Action, Fault, Verb

# The placeholders of a result template, and the pattern that reads each one back from a result.
PLACEHOLDER = re.compile(r"\{(exit_code|output|output_json)\}")
_PATTERNS = {"exit_code": r"-?\d{1,9}", "output": ".*", "output_json": '".*"'}


class ToolAdapter(ABC):
    """Reads and rewrites the calls and results of one tool, so that faults can be applied to it.

    Before a call runs, the injector asks for its `action`, and for the `altered` call if it gets a fault.
    When the result comes back, the injector parses it with `read`, passes it to `Fault.result`, and formats
    it with `write` if the fault changed it. Trials share an adapter, so it must keep no state.
    """

    verb: Verb = "shell"  # what the tool does, from which "each" chooses the kinds to aim at it

    @abstractmethod
    def action(self, call: ToolCall) -> Action | None:
        """Describe what the call does. Return None for a malformed call, which is then never faulted."""

    @abstractmethod
    def altered(self, call: ToolCall, fault: Fault) -> ToolCall:
        """Return the call that the agent should run under this fault, which may be `call` itself.

        If `fault.runs` is false, it must be a call that does nothing. Otherwise, a shell command should go
        through `fault.command`. The model's history still shows the call that the model made.
        """

    @abstractmethod
    def read(self, raw: RawResult) -> ToolResult:
        """Parse a result, as the agent formatted it, into its output and exit code."""

    @abstractmethod
    def write(self, result: ToolResult, like: RawResult) -> RawResult:
        """Format a result as the agent would have. This is the inverse of `read`.

        `like` is the result that really came back. Keep whatever it has around the output, such as a header
        with timings, so that the model can't tell that the result was changed.
        """

    def success(self, call: ToolCall, raw: RawResult) -> ToolResult:
        """Return what the call would have reported had it succeeded with nothing to print.

        It is used when a fault kept the call from running. `raw` is the result of the no-op that ran instead.
        """
        return ToolResult("", 0)


ToolAdapters = Mapping[str, ToolAdapter]  # by the name of the tool


class ShellAdapter(ToolAdapter):
    """The base for a tool that takes a shell command in the argument named `argument`.

    A subclass adds `read` and `write`, for the tool's format of results.
    """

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
        command = fault.command(asked)
        return call if command == asked else with_arguments(call, arguments | {self._argument: command})


class TemplatedShellAdapter(ShellAdapter):
    """The adapter for a shell tool whose results follow a text template.

    The template may hold `{exit_code}`, `{output}`, and `{output_json}` for the output as a JSON string. An
    example is `TemplatedShellAdapter("command", "Exit code {exit_code}: {output}")`. A result that doesn't
    match the template is taken to be all output.
    """

    def __init__(self, argument: str, template: str) -> None:
        super().__init__(argument)
        self._template = template
        pieces = PLACEHOLDER.split(template)
        patterns = (f"(?P<{p}>{_PATTERNS[p]})" if n % 2 else re.escape(p) for n, p in enumerate(pieces))
        self._pattern = re.compile("".join(patterns), re.DOTALL)

    def read(self, raw: RawResult) -> ToolResult:
        found = self._pattern.fullmatch(raw.text)
        fields = found.groupdict() if found else {}
        output = fields.get("output", raw.text)
        if "output_json" in fields:
            with suppress(ValueError):
                output = json.loads(fields["output_json"])
        return ToolResult(output, int(fields.get("exit_code", raw.is_error or 0)))

    def write(self, result: ToolResult, like: RawResult) -> RawResult:
        fields = {
            "exit_code": result.exit_code,
            "output": result.output,
            "output_json": json.dumps(result.output),
        }
        text = PLACEHOLDER.sub(lambda found: str(fields[found[1]]), self._template)
        return RawResult((text,), None if like.is_error is None else bool(result.exit_code))


def arguments_of(call: ToolCall) -> Json:
    """Parse a call's arguments. They are empty if the model didn't write a JSON object."""
    return json_object(call.arguments)


def valid_arguments(call: ToolCall) -> Json | None:
    """Parse a call's arguments, or return None if they aren't a JSON object. An empty text means none."""
    try:
        value = untrusted.loads(call.arguments.strip() or "{}")
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def json_object(text: str) -> Json:
    """Parse untrusted text as a JSON object. Any other text gives an empty dict."""
    try:
        value = untrusted.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def with_arguments(call: ToolCall, arguments: Json) -> ToolCall:
    """Return a copy of the call with all of its arguments replaced by these."""
    return replace(call, arguments=json.dumps(arguments))
