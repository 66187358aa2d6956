"""An attempt's events, arranged for reading: each tool call together with what became of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from shaketable.core import events
from shaketable.core.events import AttemptEvent


@dataclass
class Call:
    called: events.ToolCalled
    returned: events.ToolReturned | None = None
    delivered: events.FaultDelivered | None = None
    type: Literal["call"] = "call"


def arrange(transcript: Iterable[AttemptEvent]) -> list[Call | AttemptEvent]:
    entries: list[Call | AttemptEvent] = []
    calls: dict[tuple[int, str], Call] = {}
    for event in transcript:
        match event:
            case events.ToolCalled():
                calls[event.agent, event.call] = Call(event)
                entries.append(calls[event.agent, event.call])
            case events.ToolReturned() if call := calls.get((event.agent, event.call)):
                call.returned = event
            case events.FaultDelivered() if call := calls.get((event.agent, event.call)):
                call.delivered = event
            case _:
                entries.append(event)
    return entries
