from shaketable.core.fault import Fault, ToolResult
from shaketable.faults.transient import transient_failure


class Error(Fault):
    """The call doesn't run, and a transient error comes back."""

    kind = "error"

    def command(self, asked: str) -> str:
        return "true"

    def result(self, true: ToolResult) -> ToolResult:
        return transient_failure(self.draws)
