"""Read Harbor's trajectories."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from shaketable.core.base import Json
from shaketable.core.events import AttemptEvent
from shaketable.sources import timeline
from shaketable.sources.imported import Amount, Foreign


class Metrics(Foreign):
    prompt_tokens: Amount | None = None
    completion_tokens: Amount | None = None
    cost_usd: Amount | None = None


class Call(Foreign):
    tool_call_id: str = ""
    function_name: str = ""
    arguments: Json = {}


class Result(Foreign):
    source_call_id: str | None = None
    content: timeline.Content = None


class Observation(Foreign):
    results: list[Result] = []


class Step(Foreign):
    source: str
    timestamp: datetime | None = None
    model_name: str | None = None
    message: timeline.Content = None
    tool_calls: list[Call] | None = None
    observation: Observation | None = None
    metrics: Metrics | None = None
    is_copied_context: bool | None = None

    @property
    def from_the_model(self) -> bool:
        # Claude Code words an API error as a reply from a model of this name.
        return self.source == "agent" and self.model_name != "<synthetic>"


class Trajectory(Foreign):
    steps: list[Step]


@dataclass
class Used:
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None

    def add(self, metrics: Metrics) -> None:
        self.model_calls += 1
        self.input_tokens += int(metrics.prompt_tokens or 0)
        self.output_tokens += int(metrics.completion_tokens or 0)
        if metrics.cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0) + metrics.cost_usd


def read_inside(folder: Path, file: Path) -> bytes | None:
    """A sandbox could write here, so a link that leads out of the trial's folder is not followed."""
    if file.is_file() and file.resolve().is_relative_to(folder.resolve()):
        return file.read_bytes()
    return None


def trajectory_in(trial: Path, part: Path) -> Trajectory | None:
    content = read_inside(trial, part / "agent" / "trajectory.json")
    try:
        return None if content is None else Trajectory.model_validate_json(content)
    except ValidationError:
        return None


def seconds(moment: datetime | None) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else 0


def own_steps(trajectories: Iterable[Trajectory]) -> list[Step]:
    """Without those that a resumed conversation carried over from an earlier part."""
    steps: list[Step] = []
    for trajectory in trajectories:
        new = [step for step in trajectory.steps if not step.is_copied_context]
        earlier = {step.model_dump_json() for step in steps if step.timestamp}
        steps += [step for step in new if not earlier or step.model_dump_json() not in earlier]
    return steps


def usage(steps: Iterable[Step], *, once: bool) -> Used:
    """A reply that was split into several steps may carry its whole usage on each of them."""
    used, last = Used(), None
    for step in steps:
        if step.from_the_model:
            metrics = step.metrics or Metrics()
            if not (once and metrics.prompt_tokens and metrics == last):
                used.add(metrics)
            last = metrics
    return used


def as_events(steps: Iterable[Step], episode: int) -> Iterator[AttemptEvent]:
    for number, step in enumerate(steps):
        at, text = seconds(step.timestamp), timeline.text_of(step.message)
        if step.source != "agent":
            yield timeline.told(at, episode, text)
            continue
        yield timeline.answered(at, text, step.model_name)
        calls, results = step.tool_calls or [], step.observation.results if step.observation else []
        for call in calls:
            name = f"{episode}.{number}.{call.tool_call_id}"
            yield timeline.called(at, name, call.function_name, call.arguments)
            # A terminal's screen belongs to no one call, and comes after the last.
            owners = (call.tool_call_id, None) if call is calls[-1] else (call.tool_call_id,)
            if own := [timeline.text_of(r.content) for r in results if r.source_call_id in owners]:
                yield timeline.returned(at, name, "\n".join(map(_as_the_model_saw, own)))


def _as_the_model_saw(output: str) -> str:
    """Harbor's Claude Code trajectories give a command's output again, after what the model was sent."""
    seen, _, again = output.partition("\n\n[stdout]\n")
    return seen if again and again.strip()[:40].partition("\n")[0] in seen else output
