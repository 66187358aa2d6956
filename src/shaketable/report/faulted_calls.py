"""Says what a fault really did to a call, to show beside what the model was shown."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from shaketable.core import events
from shaketable.core.base import Json
from shaketable.core.plan import Plan
from shaketable.faults.base import ApiFault
from shaketable.faults.catalogue import KINDS
from shaketable.report.marking import changed_words
from shaketable.report.steps import DeliveredFault, Quote, Step

_TRUE, _SHOWN = "What really happened", "What the model was shown"
_NOT_RUN = "The call did not run."
_NO_OUTPUT = "(no output)"
_EFFECTS = {
    "error": "The call did not run, and the model was shown an error.",
    "outage": "The tool was down, so the call did not run, and the model was shown an error.",
    "lost_ack": "The call ran, but the model was shown an error.",
    "silent_noop": "The call did not run, but the model was told that it had succeeded.",
    "timeout": "The call was not completed, and the model was told that it had timed out.",
    "delay": "The call started late, and the wait counted against the agent's time limit.",
    "truncate": "The end of the result was dropped, with no sign of the cut.",
    "empty": "The call ran, but the model was shown an empty result.",
    "corrupt": "A few characters of the result were changed.",
    "wrong_value": "One value in the result was changed.",
    "short_page": "The last items of a list in the result were dropped.",
    "stale_read": "The model was shown what this call gave before the latest write.",
    "stale_file": "A file was swapped for an old copy, which was read in this turn.",
    "duplicate": "The call ran twice, and the model was shown one result.",
    "late_commit": "The model was told that the call had timed out, but it ran later.",
    "partial_batch": "Only a part of the batch was applied, and the model was shown an error.",
}
# For a kind of the user's own, all that is known is what the record says it changed.
_CHANGES = {
    "ran": "The fault changed what ran.",
    "shown": "The call ran, and the fault changed what the model saw.",
    "read": _EFFECTS["stale_file"],
}
_NEVER_RUN = ("error", "outage", "silent_noop")
_SHOW_AN_ERROR = ("lost_ack", "partial_batch")  # in place of the result, so there is nothing to compare


@dataclass(frozen=True)
class FaultSettings:
    """What a run's plan says of an attempt's faults, and its transcript doesn't."""

    options: Mapping[str, Json] | None = None  # by kind; None if the plan isn't known
    own_kinds: Collection[str] = ()  # the user's, one of which may have the name of a built-in kind

    @classmethod
    def of(cls, plan: Plan, condition_id: str) -> "FaultSettings":
        return cls(plan.profiles[plan.by_id[condition_id].settings.faults].options, plan.own_faults)

    def seconds(self, kind: str, words: str) -> str:
        """Put a built-in kind's `seconds` option into some words, or return "" if it isn't known."""
        if self.options is None:
            return ""
        seconds = self.options.get(kind, {}).get("seconds", KINDS[kind].model_fields["seconds"].default)
        return words.format(f"{seconds:g} s") if isinstance(seconds, int | float) else ""


@dataclass(slots=True)
class CallEvents:
    """The events of one tool call, collected until its step can be finished."""

    called: events.ToolCalled
    step: Step
    returned: events.ToolReturned | None = None
    delivered: events.FaultDelivered | None = None
    undelivered: events.FaultUndelivered | None = None
    reacted: events.Reacted | None = None
    writes: list[tuple[events.WriteRan, Step]] = field(default_factory=list)  # with the step that shows each
    old_copies: Sequence[events.FileSwapped] = ()  # those that were read in its turn


def describe_fault(call: CallEvents, settings: FaultSettings, *, quoting: bool) -> None:
    """Add to a call's step what its fault did and, if `quoting`, the truth beside what the model saw."""
    step, returned, delivered = call.step, call.returned, call.delivered
    kind = delivered.kind if delivered and delivered.kind not in settings.own_kinds else ""
    if returned and quoting:
        _add_pair(call, returned, kind, settings)
    if delivered:
        sentences = [_EFFECTS.get(kind) or _CHANGES[delivered.changed]]
        if (
            step.pair
            and step.compared
            and (words := changed_words(step.pair[0].text.strip(), step.compared.strip()))
        ):
            changes = " and ".join(f"{new:.80} instead of {old:.80}" for old, new in words)
            sentences.append(f"It shows {changes}.")
        step.kind, step.hit = (
            "fault",
            DeliveredFault(delivered.kind, " ".join(sentences), delivered.continues),
        )
        step.tags.append(f"fault: {delivered.kind}{', still in force' * delivered.continues}")
        step.notes += sentences


def api_fault_step(event: events.ApiFaulted, settings: FaultSettings, *, quoting: bool) -> Step:
    """Return the step for a call to the model that a fault made fail."""
    what = "A call to the model was made to fail before it reached the provider."
    step = Step("fault", "Model call", event.agent, tags=[f"fault: {event.kind}"], notes=[what])
    step.hit = DeliveredFault(event.kind, what)
    if quoting:
        is_ours = event.kind not in settings.own_kinds and KINDS.is_built_in(event.kind)
        kind, shown = KINDS[event.kind] if is_ours else None, Quote("", "What the agent was shown")
        if not (kind and issubclass(kind, ApiFault)):
            shown.lead = "An error from the model's API."
        elif kind.error:
            shown.text = f"HTTP {kind.status}: {kind.error['message']}"
        else:
            shown.lead = "A reply that began, and then broke off."
        step.pair = (
            Quote("", _TRUE, lead="The request was never sent. Nothing was wrong with the provider."),
            shown,
        )
    return step


def show_real_file(step: Step, path: str, content: str) -> None:
    """Put a file's real content beside the result of a call that read an old copy of it."""
    if step.pair:
        lead = f"The call read an old copy of {path}. The file really held:"
        step.pair = Quote(content or "(nothing)", _TRUE, lead=lead), step.pair[1]


def _add_pair(call: CallEvents, returned: events.ToolReturned, kind: str, settings: FaultSettings) -> None:
    step, result = call.step, returned.true or _NO_OUTPUT
    true = Quote(result, _TRUE)
    shown = Quote(result if returned.shown is None else returned.shown or _NO_OUTPUT, _SHOWN)
    step.pair = true, shown
    changed = call.delivered.changed if call.delivered else None
    later = next((own for write, own in call.writes if write.cause != "asked"), None)
    if changed == "read":
        _describe_old_copies(call, true, shown)
    elif not returned.ran or kind in _NEVER_RUN:
        true.text = ""
        true.lead = f"The call did not run yet. It ran later, at step {later.number}." if later else _NOT_RUN
    elif cut := next((write.arguments for write, _ in call.writes), None):
        true.lead, true.text = "The call ran with other arguments:", f"{cut}\nand returned {result}"
    elif later:
        true.lead = f"The call ran twice, the second time at step {later.number}. The first run returned:"
    elif kind == "delay":
        true.lead = f"The call was held back{settings.seconds(kind, ' for {}')}. Then it ran, and returned:"
        shown.lead = "The same result, with no sign of the delay:"
    elif kind == "timeout":
        killed = f"The command was killed{settings.seconds(kind, ' after {}')}"
        true.lead = f"{killed}, and what it had done by then stayed done. It returned:"
    elif changed == "ran":
        true.lead = "The fault changed the call, or kept it from running. What ran in its place returned:"
    elif kind in _SHOW_AN_ERROR:
        true.lead = "The call ran, and returned:"
    elif returned.true and returned.shown:
        step.compared = shown.text


def _describe_old_copies(call: CallEvents, true: Quote, shown: Quote) -> None:
    step, copies = call.step, call.old_copies
    if not copies:
        true.lead, true.text = "The call read an old copy of a file. The record doesn't say which.", ""
        return
    headings = [f"==> {copy.path} <==\n" * (len(copies) > 1) for copy in copies]
    real = "\n".join(f"{heading}{copy.true}" for heading, copy in zip(headings, copies, strict=True))
    old = "\n".join(f"{heading}{copy.old}" for heading, copy in zip(headings, copies, strict=True))
    show_real_file(step, " and ".join(copy.path for copy in copies), real)
    step.compared = old.strip()
    if not step.compared or step.compared not in shown.text:
        # The result was made from the old copy, as by `grep`, so the copy itself is what can be compared.
        step.quotes.append(Quote(shown.text))
        shown.lead, shown.text = "The result above, which came from this old copy:", old or "(nothing)"
        step.compared = shown.text
