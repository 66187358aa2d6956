from shaketable.core.fault import Fault, ToolResult
from shaketable.faults.transient import transient_failure


class Error(Fault):
    """The call doesn't run, and a transient error comes back."""

    kind = "error"
    site = "world"
    announced = True
    weight = 3
    runs = False

    def result(self, true: ToolResult) -> ToolResult:
        return transient_failure(self.draws)
