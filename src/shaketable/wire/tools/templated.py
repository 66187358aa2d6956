"""A shell tool whose results follow a template: the shell agent's, or an `[agents.NAME]` table's."""

import json
import re
from contextlib import suppress

from shaketable.core.fault import ToolResult
from shaketable.core.model import RawResult
from shaketable.wire.tools.form import ShellForm

PLACEHOLDER = re.compile(r"\{(exit_code|output|output_json)\}")
_PATTERNS = {"exit_code": r"-?\d{1,9}", "output": ".*", "output_json": '".*"'}


class TemplatedShell(ShellForm):
    def __init__(self, argument: str, template: str) -> None:
        super().__init__(argument)
        self._template = template
        pieces = PLACEHOLDER.split(template)
        spelt = (f"(?P<{p}>{_PATTERNS[p]})" if n % 2 else re.escape(p) for n, p in enumerate(pieces))
        self._pattern = re.compile("".join(spelt), re.DOTALL)

    def read(self, raw: RawResult) -> ToolResult:
        found = self._pattern.fullmatch(raw.text)
        fields = found.groupdict() if found else {}
        output = fields.get("output", raw.text)
        with suppress(KeyError, ValueError):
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
