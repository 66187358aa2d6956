"""Codex's exec_command and apply_patch."""

import math
import re
from dataclasses import replace

from shaketable.core.fault import KILLED, Action, Fault, ToolResult
from shaketable.core.model import RawResult, ToolCall
from shaketable.wire.tools.codex_script import Script
from shaketable.wire.tools.form import Form, Forms, ShellForm, arguments_of, with_arguments

_OUTPUT = "Output:\n"
_STATUS = re.compile(
    r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$|^Process running.*", re.MULTILINE
)
_CHANGED_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)$", re.MULTILINE)


def _read(raw: RawResult) -> ToolResult:
    head, found, output = raw.text.partition(_OUTPUT)
    status = _STATUS.search(head)
    if not (found and status):
        return ToolResult(raw.text, 1)
    code = int(status[1] or 0)
    return ToolResult(output, KILLED if code < 0 else code)


class ExecCommand(ShellForm):
    def read(self, raw: RawResult) -> ToolResult:
        return _read(raw)

    def write(self, result: ToolResult, like: RawResult) -> RawResult:
        head, found, _ = like.text.partition(_OUTPUT)
        if not found:
            return RawResult((result.output,))
        if result.exit_code != _read(like).exit_code:
            head = _STATUS.sub(f"Process exited with code {result.exit_code}", head)
        tokens = math.ceil(len(result.output.encode(errors="replace")) / 4)
        head = re.sub(r"(?<=Original token count: )\d+", str(tokens), head)
        return RawResult((head + _OUTPUT + result.output,))


class ApplyPatch(Form):
    """Some models send the patch bare, and others as the argument `input`."""

    def action(self, call: ToolCall) -> Action | None:
        patch = arguments_of(call).get("input", call.arguments)
        return Action(call.name, "write", patch) if isinstance(patch, str) and "*** " in patch else None

    def altered(self, call: ToolCall, fault: Fault) -> ToolCall:
        if fault.runs:
            return call
        return with_arguments(call, {"input": "-"}) if arguments_of(call) else replace(call, arguments="-")

    def read(self, raw: RawResult) -> ToolResult:
        return _read(raw)

    def write(self, result: ToolResult, like: RawResult) -> RawResult:
        return RawResult((f"Exit code: {result.exit_code}\nWall time: 0 seconds\n{_OUTPUT}{result.output}",))

    def success(self, call: ToolCall, raw: RawResult) -> ToolResult:
        patch = arguments_of(call).get("input", call.arguments)
        letters = {"Add": "A", "Update": "M", "Delete": "D"}
        lines = [f"{letters[how]} {path}\n" for how, path in _CHANGED_FILE.findall(patch)]
        lines.sort(key=lambda line: "AMD".index(line[0]))
        return ToolResult(f"Success. Updated the following files:\n{''.join(lines)}", 0)


FORMS: Forms = {"exec_command": ExecCommand("cmd"), "apply_patch": ApplyPatch(), "exec": Script()}
