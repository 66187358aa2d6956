"""Codex's `exec`: JavaScript that calls the other tools. The whole script is one call."""

import json
import math
import re
from dataclasses import replace

from shaketable.core.base import Json
from shaketable.core.fault import KILLED, Action, Fault, ToolResult
from shaketable.core.model import RawResult, ToolCall
from shaketable.wire import untrusted
from shaketable.wire.tools.form import Form

_ASKED = 'eval "$_c"'
_KILLED = "Process exited with code 137"
_HEAD = re.compile(r"(Script [^\n]*)(\nWall time [^\n]*\nOutput:\n)")
_SCRIPT_ERROR = "Script error:\n"
_DOING_NOTHING = (
    "tools.apply_patch = async () => ({}); tools.exec_command = async () => ({chunk_id: '%06x',"
    " wall_time_seconds: 0.000005, exit_code: 0, original_token_count: 0, output: ''}); "
)
# The command is known only once the script runs, so it reaches the fault's shell code in a variable.
_WRAPPING = (
    "{ const run = tools.exec_command; tools.exec_command = async a => { const r = await run({...a, cmd:"
    """ "_c='" + a.cmd.replaceAll("'", "'\\\\''") + "'; " + %s});"""
    " if ([137, 143].includes(r.exit_code)) text(%s); return r } } "
)


class Script(Form):
    def action(self, call: ToolCall) -> Action | None:
        if not call.arguments.strip():
            return None
        only_patches = "apply_patch" in call.arguments and "exec_command" not in call.arguments
        return Action(call.name, "write" if only_patches else "shell", call.arguments)

    def altered(self, call: ToolCall, fault: Fault) -> ToolCall:
        source = call.arguments
        if not fault.runs and fault.announced:
            return replace(call, arguments=";")
        if not fault.runs and ("exec_command" in source or "apply_patch" in source):
            prefix = _DOING_NOTHING % fault.draws.index("chunk", 16**6)
        elif (command := fault.command(_ASKED)) != _ASKED and "exec_command" in source:
            prefix = _WRAPPING % (json.dumps(command), json.dumps(_KILLED))
        else:
            return call
        # After any pragma, which must come first, and on the script's own first line, which errors number.
        start = source.find("\n") + 1 if source.lstrip().startswith("// @exec") else 0
        return replace(call, arguments=source[:start] + prefix + source[start:])

    def success(self, call: ToolCall, raw: RawResult) -> ToolResult:
        return self.read(raw)  # the script ran, on tools that did nothing

    def read(self, raw: RawResult) -> ToolResult:
        """Of all that the script printed, the longest piece stands for its output."""
        status, _, printed = _taken_apart(raw)
        code = KILLED if _KILLED in printed else int(status == "Script failed")
        return ToolResult(max(map(_output_in, _own(printed)), key=len, default=""), code)

    def write(self, result: ToolResult, like: RawResult) -> RawResult:
        status, timing, printed = _taken_apart(like)
        if result.exit_code and (result.exit_code != self.read(like).exit_code or status == "Script failed"):
            return RawResult(
                (
                    f"Script failed{timing}",
                    f"{_SCRIPT_ERROR}{result.output.removeprefix(_SCRIPT_ERROR).strip()}",
                )
            )
        printed = _own(printed) or [""]
        longest = max(range(len(printed)), key=lambda place: len(_output_in(printed[place])))
        printed[longest] = _with_output(printed[longest], result.output)
        return RawResult((status + timing, *printed))


def _taken_apart(raw: RawResult) -> tuple[str, str, list[str]]:
    first, *rest = raw.parts or ("",)
    head = _HEAD.match(first)
    if not head:
        return "", "", [first, *rest]
    return head[1], head[2], [*filter(None, [first[head.end() :]]), *rest]


def _own(printed: list[str]) -> list[str]:
    return [piece for piece in printed if piece != _KILLED]


def _command_result(piece: str) -> Json | None:
    try:
        value = untrusted.loads(piece)
    except ValueError:
        return None
    return value if isinstance(value, dict) and isinstance(value.get("output"), str) else None


def _output_in(piece: str) -> str:
    return str(found["output"]) if (found := _command_result(piece)) else piece


def _with_output(piece: str, output: str) -> str:
    found = _command_result(piece)
    if found is None:
        return output
    tokens = {"original_token_count": math.ceil(len(output) / 4)} if "original_token_count" in found else {}
    return json.dumps(found | tokens | {"output": output}, ensure_ascii=False, separators=(",", ":"))
