"""What the agent said and did in an episode, as the ATIF file that its verifier can read.

It is made from the events that the gateway recorded, and never from anything that the agent wrote.
"""

import importlib.metadata
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain

from pydantic_core import to_json

from shaketable.core import events
from shaketable.core.base import Json
from shaketable.core.events import AttemptEvent, Emit
from shaketable.formats import atif
from shaketable.record.reading import ATTEMPT_EVENTS

TRAJECTORY_PATH = "/logs/agent/trajectory.json"

_NEEDED = (
    *(events.EpisodeStarted, events.SnapshotTaken, events.ModelAnswered),
    *(events.ToolCalled, events.ToolReturned, events.FaultDelivered),
)
_WITHOUT_BULK: Json = {"items": [], "envelope": {}}
_EVENTS_IN_A_BATCH = 500


def is_in_trajectory(event: AttemptEvent) -> bool:
    """Return whether a trajectory needs this event. Of the requests, it needs those that start a history."""
    if isinstance(event, events.CommandRan):
        return event.output is not None
    return isinstance(event, _NEEDED) or (isinstance(event, events.ModelAsked) and not event.kept)


class TrajectoryLog:
    """Keeps the events of one attempt from which its trajectories are made.

    A large team has very many, so all but the latest are compressed.
    """

    def __init__(self, earlier: Iterable[AttemptEvent] = ()) -> None:
        self._batches: list[bytes] = []  # each has a line of JSON for each of its events
        self._latest: list[AttemptEvent] = []
        for event in earlier:
            self._keep(event)

    def tapping(self, emit: Emit) -> Emit:
        """Return a function that emits an event, and keeps it if it is needed."""

        def keep_and_emit(event: AttemptEvent) -> None:
            self._keep(event)
            emit(event)

        return keep_and_emit

    def as_atif(self, episode: int, timed_snapshot: int | None = None) -> bytes:
        """Return an episode's trajectory, up to its end or to the timed snapshot with this number."""
        has_model = any(one.type == "model_answered" for one in self._events_of(episode, timed_snapshot))
        own = (
            event
            for event in self._events_of(episode, timed_snapshot)
            # A program is started by a command, which is none of its own calls and follows its last reply.
            if not (has_model and isinstance(event, events.CommandRan))
        )
        # An agent that did nothing gets a trajectory that holds the instruction alone.
        launched = events.AgentLaunched(agent=0, due_sec=0, late_sec=0)
        document = atif.to_trajectory(chain(own, [launched]), f"episode-{episode}", _agent()) or {"steps": []}
        if not has_model:  # what a task's solution prints stands for its final message
            for step in document["steps"]:
                for result in step.get("observation", {}).get("results", ()):
                    step["message"] = result.get("content", step["message"]).rstrip("\n")
        return to_json(document)

    def _keep(self, event: AttemptEvent) -> None:
        if not is_in_trajectory(event):
            return
        is_reply = isinstance(event, events.ModelAnswered)
        self._latest.append(event.model_copy(update=_WITHOUT_BULK) if is_reply else event)
        if len(self._latest) == _EVENTS_IN_A_BATCH:
            self._batches.append(zlib.compress(b"\n".join(map(to_json, self._latest)), level=1))
            self._latest = []

    def _events_of(self, episode: int, timed_snapshot: int | None) -> Iterator[AttemptEvent]:
        lines = (line for batch in self._batches for line in zlib.decompress(batch).split(b"\n"))
        current = None
        for event in chain(map(ATTEMPT_EVENTS.validate_json, lines), self._latest):
            if isinstance(event, events.EpisodeStarted):
                current = event.episode
            if current != episode:
                continue
            if isinstance(event, events.SnapshotTaken) and event.number == timed_snapshot:
                return
            yield event


@cache
def _agent() -> Json:
    """ATIF's `agent` field. It is the same in every condition, so that a verifier can't favour one."""
    return {"name": "shaketable", "version": importlib.metadata.version("shaketable")}
