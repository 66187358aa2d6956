"""Count what an attempt used and met, from its events alone."""

from collections import defaultdict
from collections.abc import Iterable

from shaketable.core import events
from shaketable.core.events import AttemptEvent, Tally

_ROUNDING_USD = 1e-12


class Counter:
    def __init__(self, so_far: Iterable[AttemptEvent] = ()) -> None:
        self._sums: dict[str, float] = defaultdict(int)
        self._holds: dict[str, float] = {}
        for event in so_far:
            self.add(event)

    def add(self, event: AttemptEvent) -> None:
        sums = self._sums
        match event:
            case events.EpisodeStarted():
                sums["episodes"] += 1
            case events.ModelAnswered():
                sums["model_calls"] += 1
                sums["replies_cut"] += event.stop == "length"
                if event.usage:
                    sums["input_tokens"] += event.usage.input_tokens
                    sums["output_tokens"] += event.usage.output_tokens
            case events.Reserved():
                self._holds[event.hold] = event.usd
            case events.Settled():
                sums["cost_usd"] += event.usd
                sums["overbilled_calls"] += event.usd > self._holds.pop(event.hold, 0) + _ROUNDING_USD
            case events.Waited():
                sums["waited_sec"] += event.seconds
            case events.ToolCalled():
                sums["tool_calls"] += 1
                sums["eligible_calls"] += event.eligible
                sums["faults_scheduled"] += event.fault is not None
            case events.FaultDelivered():
                sums["faults_delivered"] += 1

    def tally(self) -> Tally:
        return Tally.model_validate(self._sums | {"held_usd": sum(self._holds.values())})
