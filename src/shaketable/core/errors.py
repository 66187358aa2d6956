"""Errors whose message is meant for the user."""

from shaketable.core.outcome import Outcome


class ShaketableError(Exception):
    """A problem that the user can mend; the message says how."""


class SandboxError(ShaketableError):
    """The sandbox could not start, or ended by itself."""


class CheckFailed(ShaketableError):
    """The input is well formed, and was found unfit."""


class MalformedRequest(Exception):
    """An outside agent sent something that is no request."""


class Ended(Exception):
    """Ends an agent's work early, with the outcome that the cause deserves."""

    def __init__(self, outcome: Outcome, detail: str, *, stops_run: bool = False) -> None:
        super().__init__(detail)
        self.outcome = outcome
        self.stops_run = stops_run


class NeverStarted(Ended):
    """An agent's program ended before its model had answered."""

    def __init__(self, detail: str) -> None:
        super().__init__(Outcome.INFRASTRUCTURE_ERROR, detail)


class CannotAttribute(Exception):
    """This sandbox can't tell which agent touched which file. The message says why."""
