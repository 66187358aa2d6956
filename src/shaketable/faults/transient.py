"""Failures of the connection to a tool. None says whether the command ran, as real ones don't."""

from shaketable.core.fault import ToolResult
from shaketable.core.hashing import Draws

_FAILURES = (
    ToolResult("error: connection reset by peer\n", 1),
    ToolResult("error: i/o timeout\n", 1),
    ToolResult("error: 503 Service Unavailable\n", 1),
    ToolResult("error: temporary failure in the connection to the host\n", 75),
    ToolResult("rpc error: code = Unavailable desc = transport is closing\n", 1),
    ToolResult("client_loop: send disconnect: Broken pipe\n", 255),
)


def transient_failure(draws: Draws) -> ToolResult:
    return _FAILURES[draws.index("failure", len(_FAILURES))]
