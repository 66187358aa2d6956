"""One tool call, from when the model makes it until its result has been read."""

from dataclasses import dataclass

from shaketable.core.errors import Ended
from shaketable.core.fault import Action, Fault
from shaketable.core.hashing import digest
from shaketable.core.model import RawResult, ToolCall
from shaketable.core.outcome import Outcome
from shaketable.faults.own_kinds import blame
from shaketable.wire.tools.form import Form


@dataclass(eq=False)
class Watched:
    call: ToolCall
    form: Form | None = None
    action: Action | None = None
    fault: Fault | None = None
    continues: bool = False
    altered: bool = False  # the harness was given another call
    delivered: bool = False
    answered: bool = False  # the agent's next step is recorded
    _latest: tuple[RawResult, RawResult] | None = None

    def for_the_harness(self) -> ToolCall:
        if not (self.form and self.fault):
            return self.call
        try:
            instead = self.form.altered(self.call, self.fault)
        except Exception as error:
            raise _broken(self.fault, error) from None
        self.altered = instead != self.call
        return instead

    def shown(self, true: RawResult) -> RawResult:
        """A pure function of what came back, so the model never sees its own past shift."""
        if not (self.form and self.fault):
            return true
        if self._latest is None or self._latest[0] != true:
            try:
                self._latest = true, self._faulted(self.form, self.fault, true)
            except Exception as error:
                raise _broken(self.fault, error) from None
        return self._latest[1]

    def changed_the_world(self, true: RawResult) -> bool:
        """For an altered call. An announced fault that has nothing to announce came to nothing."""
        assert self.form and self.fault
        if not (self.fault.runs and self.fault.announced):
            return True
        real = self.form.read(true)
        return self.fault.result(real).exit_code != real.exit_code

    def gist(self, shown: RawResult) -> str:
        """Tells results apart, whatever timings and ids the harness puts around them.

        Of a tool whose wording we don't know, all results count as alike.
        """
        result = self.form.read(shown) if self.form else None
        return digest([result.output, result.exit_code] if result else None)[:12]

    def _faulted(self, form: Form, fault: Fault, true: RawResult) -> RawResult:
        real = form.read(true)
        result = fault.result(real if fault.runs else form.success(self.call, true))
        return true if result == real else form.write(result, true)


def _broken(fault: Fault, error: Exception) -> Ended:
    """A kind may be the user's own code."""
    return Ended(
        Outcome.INFRASTRUCTURE_ERROR, f"The fault {fault.kind} raised {blame(error)}.", stops_run=True
    )
