"""Turns an attempt's events into the steps on its page, joining each tool call to its result and fault."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeGuard, get_args

from pydantic_core import to_json

from shaketable.core import events
from shaketable.core.base import share_field_sets
from shaketable.core.events import AttemptEvent, ShareSpent, SnapshotGraded, WorkspacePicked
from shaketable.faults.tools import json_object
from shaketable.report.faulted_calls import CallEvents, FaultSettings, api_fault_step, describe_fault
from shaketable.report.steps import Quote, Step

_STOPS = {"length": "cut off at the output limit", "refusal": "refused"}
_EXTRA_RUNS = {
    "late": ("late write", "The call that timed out earlier ran now. The model was not shown this result."),
    "duplicate": ("second run", "The same call ran again. The model was not shown this result."),
}
_REACTIONS = {
    "repeated": "Next, the agent made the same call again.",
    "other": "Next, the agent went on without repeating the call.",
    "stopped": "Next, the agent stopped.",
}
_WAITS = {
    "backoff": "before trying the provider again",
    "budget": "for room in the budget",
    "model": "for other agents' calls to the model",
    "shell": "for other agents' commands",
}
_SHORTEST_WAIT_SEC = 0.05
_NEVER_SHOWN = frozenset({"transcript_started", "reserved", "settled", "sampled"})
_UNKNOWN_PLAN = FaultSettings()

_CallEvent = (
    events.ToolReturned | events.FaultDelivered | events.FaultUndelivered | events.WriteRan | events.Reacted
)
_CALL_EVENTS = frozenset(get_args(_CallEvent))


@dataclass
class Timeline:
    """An attempt's steps in order, with the events that its page shows apart from them."""

    steps: list[Step] = field(default_factory=list)
    gradings: list[events.Graded] = field(default_factory=list)
    frozen: list[events.WorkFrozen] = field(default_factory=list)
    calls: list[CallEvents] = field(default_factory=list)
    swapped: set[str] = field(default_factory=set)  # the files that `stale_file` replaced for a turn
    began: float = 0  # in Unix time, or 0 if the source has no times

    @property
    def agents(self) -> list[int]:
        """The numbers of the agents that have any step."""
        return sorted({step.agent for step in self.steps if step.agent is not None})


def build_timeline(
    transcript: Iterable[AttemptEvent],
    *,
    episodes: int = 1,
    quoting: bool = True,
    faults: FaultSettings = _UNKNOWN_PLAN,
) -> Timeline:
    """Arrange an attempt's events as steps.

    `quoting` is false for a public site, whose events have no text. A faulted call then doesn't show its true
    result beside what the model saw.
    """
    timeline = Timeline()
    calls: dict[tuple[int, str], CallEvents] = {}
    old_copies: dict[int, list[events.FileSwapped]] = defaultdict(list)  # read in each agent's latest turn
    turns: Counter[int | None] = Counter()
    # Events are told apart by their exact class, since `isinstance` is slow for Pydantic's models.
    for event in transcript:
        timeline.began, step = timeline.began or event.at, None
        if type(event) is events.ToolCalled:
            share_field_sets(event)
            step = _call_step(event)
            calls[event.agent, event.call] = CallEvents(event, step)
            timeline.calls.append(calls[event.agent, event.call])
        elif type(event) is events.ModelAnswered:
            turns[event.agent] += 1
            step = _reply_step(event)
        elif type(event) is events.ModelAsked:
            step = _request_step(event) if event.request == 1 and event.agent == 0 else None
        elif type(event) is events.CommandRan:
            step = _command_step(event)
        elif _is_of_a_call(event):
            if call := calls.get((event.agent, event.call)):
                step = _add_to_call(event, call, timeline, old_copies)
        elif type(event) is events.FileSwapped:
            timeline.swapped.add(event.path)
            old_copies[event.agent] += [event] * (event.old is not None)
        elif type(event) is events.ApiFaulted:
            step = api_fault_step(event, faults, quoting=quoting)
        elif type(event) is events.WorkFrozen:
            timeline.frozen.append(event)
        elif type(event) is events.Graded:
            timeline.gradings.append(event)
        elif event.type not in _NEVER_SHOWN:
            step = _message_step(event, episodes) or _note_step(event)
        if step:
            timeline.steps.append(step)
            step.number, step.turn = len(timeline.steps), turns.get(step.agent, 0)
            step.seconds = max(0, event.at - timeline.began) if event.at else None
    for call in timeline.calls:
        _finish_call(call, faults, quoting=quoting)
    return timeline


def _is_of_a_call(event: AttemptEvent) -> TypeGuard[_CallEvent]:
    return type(event) in _CALL_EVENTS


def _add_to_call(
    event: _CallEvent, call: CallEvents, timeline: Timeline, old_copies: dict[int, list[events.FileSwapped]]
) -> Step | None:
    """Keep an event with the call that it is about. Return a step if it needs one of its own."""
    if type(event) is events.ToolReturned:
        share_field_sets(event)
        call.returned = event
    elif type(event) is events.FaultDelivered:
        copies = old_copies.pop(event.agent, []) if event.changed == "read" else []
        if event.changed == "read" and call.called.fault not in (None, event.kind):
            # An old copy stays in place until it is read, perhaps by a call that has a fault of its own.
            called = call.called.model_copy(update={"fault": None})
            timeline.calls.append(
                CallEvents(called, _call_step(called), call.returned, event, old_copies=copies)
            )
            return timeline.calls[-1].step
        call.delivered, call.old_copies = event, copies
    elif type(event) is events.FaultUndelivered:
        call.undelivered = event
    elif type(event) is events.Reacted:
        call.reacted = event
    elif type(event) is events.WriteRan:
        return _write_step(event, call)
    return None


def _call_step(event: events.ToolCalled) -> Step:
    is_json = event.input.lstrip().startswith("{") and json_object(event.input)
    is_function = event.declared or event.server is not None or not event.eligible or is_json
    quote = Quote(event.input, style="arguments" if is_function else "command")
    step = Step("call", event.tool, event.agent, [quote], [event.declared] if event.declared else [])
    if event.server is not None:
        step.tags.append(f"MCP {event.server:.60}".rstrip())
    if not event.by_model:
        step.notes.append("The agent's own code made this call, and not the model.")
    return step


def _write_step(event: events.WriteRan, call: CallEvents) -> Step | None:
    """Note what a write did on its call's step. A late or second run gets a step of its own, to return."""
    step = call.step
    if event.cause != "asked":
        quotes = [Quote(call.called.input, style="arguments"), Quote(event.result or "")]
        tag, note = _EXTRA_RUNS[event.cause]
        step = Step("fault", event.tool, event.agent, quotes, [tag], [note])
    if event.repeats:
        step.tags.append("repeated write")
    if event.wrong_value_from and not event.failed:
        step.tags.append("carries a wrong value")
    call.writes.append((event, step))
    return None if step is call.step else step


def _finish_call(call: CallEvents, faults: FaultSettings, *, quoting: bool) -> None:
    """Add a call's result, its fault and the agent's reaction to its step."""
    step, returned, delivered = call.step, call.returned, call.delivered
    if delivered or (call.called.declared and returned and returned.shown is not None):
        describe_fault(call, faults, quoting=quoting)
    if call.called.fault == "stale_file" and not delivered:
        step.notes.append("A fault (stale_file) was scheduled here, but no old copy was read in this turn.")
    elif call.called.fault and not delivered:
        why = f", because {call.undelivered.reason}" if call.undelivered else ""
        step.notes.append(f"A fault ({call.called.fault}) was scheduled here, but was not delivered{why}.")
    if not returned:
        step.notes.append("No result came back.")
    elif not step.pair:
        step.quotes.append(Quote(returned.true))
    if returned and returned.true_structured:
        step.quotes += _structured(returned)
    if call.reacted:
        step.notes.append(_REACTIONS[call.reacted.next])
        if step.hit:
            step.hit.what += f" {step.notes[-1]}"


def _structured(returned: events.ToolReturned) -> list[Quote]:
    """Quote an MCP result's structured values, unless they only repeat its text."""
    true = returned.true_structured
    if not true or json_object(returned.true) == true or list(true.values()) == [returned.true]:
        return []
    values = {"The true structured result": true, "The shown structured result": returned.shown_structured}
    return [Quote(json.dumps(v, ensure_ascii=False), label, "folded") for label, v in values.items() if v]


def _reply_step(event: events.ModelAnswered) -> Step | None:
    thought = "\n\n".join(reasoning_in(event.items))
    if not (thought or event.text.strip() or event.stop != "end"):
        return None
    quotes = [Quote(thought, "Reasoning", "folded"), _prose(event.text)]
    tags = [_STOPS[event.stop]] if event.stop in _STOPS else []
    return Step("model", "Subagent" if event.strand else "Model", event.agent, quotes, tags)


def reasoning_in(items: object) -> Iterator[str]:
    """Yield the reasoning text in a reply. Each of the three API dialects keeps it under different keys."""
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict):
            extra_keys = ("text",) if item.get("type") in ("summary_text", "reasoning_text") else ()
            for key in ("reasoning_content", "reasoning", "thinking", *extra_keys):
                if key in item and isinstance(text := item[key], str) and text.strip():
                    yield text
                    break
            for key in ("content", "summary"):
                if isinstance(item.get(key), list):
                    yield from reasoning_in(item[key])


def _request_step(event: events.ModelAsked) -> Step:
    request = to_json({**(event.parameters or {}), "history": event.added}, indent=1).decode()
    return Step("aside", "", event.agent, [Quote(request, "The first request to the model", "folded")])


def _command_step(event: events.CommandRan) -> Step | None:
    """Return the step for a command. One that a tool call ran needs none, unless it was killed."""
    if event.output is None:
        killed = event.killed_for
        return (
            Step("aside", "", event.agent, notes=[f"The command was killed: {killed}."]) if killed else None
        )
    tags = [f"exit code {event.exit_code}", *([f"killed: {event.killed_for}"] if event.killed_for else [])]
    quotes = [Quote(event.command, style="command"), Quote(event.output)]
    return Step("call", "Command", event.agent, quotes, tags)


def _message_step(event: AttemptEvent, episodes: int) -> Step | None:
    """Return the step for an event that has text to quote, or None for any other event."""
    match event:
        case events.EpisodeStarted():
            title = f"Instruction, episode {event.episode}" if episodes > 1 else "Instruction"
            return Step("told", title, quotes=[_prose(event.instruction)])
        case events.ReplyKept():
            return Step("model", "Model", 0, [_prose(event.text)], ["kept from an earlier attempt"])
        case events.FollowedUp():
            return Step("told", "Closing question", None, [_prose(event.question)], ["not graded"])
        case events.ModelFailed():
            tags = [f"HTTP {event.status}"] if event.status else []
            title = (
                "The tool call couldn't be read" if event.kind == "bad_tool_call" else "The provider failed"
            )
            return Step("trouble", title, event.agent, [Quote(event.message)], tags)
        case events.AgentEnded() if event.outcome != "completed":
            detail = Quote(event.detail) if "\n" in event.detail else _prose(event.detail)
            return Step("trouble", f"Ended: {event.outcome}", event.agent, [detail])
    return None


def _note_step(event: AttemptEvent) -> Step | None:
    """Return the step for an event that is described in one sentence, or None if it isn't shown."""
    agent: int | None = getattr(event, "agent", None)
    match event:
        case events.Waited() if event.seconds >= _SHORTEST_WAIT_SEC:
            note = f"Waited {event.seconds:.1f} s {_WAITS[event.on]}."
        case events.RequestChanged():
            note = f"The gateway changed this agent's requests: {event.change}."
        case ShareSpent():
            note = (
                f"This agent was stopped, having used its share of the team's {event.of.replace('_', ' ')}."
            )
        case SnapshotGraded():
            result = "could not be graded" if event.score is None else f"scored {event.score:g}"
            note = f"Timed snapshot {event.number} {result}."
        case WorkspacePicked() if event.number is None:
            note = "This agent's workspace was picked for grading."
        case _:
            return None
    return Step("aside", "", agent, notes=[note])


def _prose(text: str) -> Quote:
    return Quote(text, style="prose")
