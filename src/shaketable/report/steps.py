"""The steps of a timeline, and their HTML.

A large report has millions of steps, so they are rendered here, several times faster than by a template.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from shaketable.report.figures import counted, duration
from shaketable.report.quoting import inline, quote, quote_both

_LONGEST_TITLE = 200
_LONGEST_INPUT = 80  # in the list of faults
_HITS_IN_VIEW, _MOST_HITS = 5, 200


@dataclass(slots=True)
class Quote:
    """Text from a model, a sandbox or a user. A page always shows it as plain text, never as markup."""

    text: str
    label: str = ""
    style: str = "output"  # or "prose", "command", "arguments" or "folded" (collapsed under its label)
    lead: str = ""  # a sentence of ours that goes before the text

    @property
    def whole(self) -> str:
        return f"{self.lead}\n{self.text}".strip("\n") if self.lead else self.text


@dataclass(slots=True)
class DeliveredFault:
    """A fault that took effect, as the top of a trial's page lists it."""

    kind: str
    what: str  # a sentence or two on what it did
    continues: bool = False  # whether it began on an earlier try of the same call


@dataclass(slots=True)
class Step:
    """One entry in a timeline: a message, a tool call with its result, or a note."""

    kind: str  # its CSS class: told (a prompt), model, call, fault, aside (a note) or trouble (an error)
    title: str
    agent: int | None = None
    quotes: list[Quote] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pair: tuple[Quote, Quote] | None = None  # what really happened to a faulted call, and what the model saw
    compared: str | None = None  # the part of the second that is marked where it differs from the first
    hit: DeliveredFault | None = None
    number: int = 0  # from 1, as `shaketable show` counts
    seconds: float | None = None  # since the first event, if the source has times
    turn: int = 0
    html: str = field(default="", repr=False, compare=False)  # kept, since a step may be on several pages


def timeline_html(steps: Iterable[Step], team: bool) -> str:
    """Return the HTML of a list of steps, each of which can be linked to as `#step-N`."""
    items = []
    for step in steps:
        agent = f' data-agent="{step.agent + 1}"' if team and step.agent is not None else ""
        items.append(f'<li id="step-{step.number}" class="{step.kind}"{agent}>{step_html(step, team)}</li>\n')
    return f'<ol class="timeline">\n{"".join(items)}</ol>'


def hits_html(steps: Sequence[Step]) -> str:
    """Return the HTML of a list of faulted steps, with a link to each. Most of a long list is folded."""
    items = []
    for step in steps[:_MOST_HITS]:
        assert step.hit
        asked = " ".join(step.quotes[0].text[: 2 * _LONGEST_INPUT].split()) if step.quotes else ""
        if not (step.quotes and step.quotes[0].style == "command" and asked):
            asked = f"{step.title} {asked}".strip()
        asked = asked if len(asked) <= _LONGEST_INPUT else f"{asked[:_LONGEST_INPUT]}…"
        link = f'<a href="#step-{step.number}">Step {step.number}</a>'
        kind = f'<span class="tag">{inline(step.hit.kind)}</span>'
        items.append(f"<li>{link} {kind} <code>{inline(asked)}</code>\n<p>{inline(step.hit.what)}</p>\n")
    if len(steps) > _MOST_HITS:
        items.append(f"<li>The timeline has {counted(len(steps) - _MOST_HITS, 'more fault')}.")
    html = f'<ul class="hits">\n{"".join(items[:_HITS_IN_VIEW])}</ul>'
    if rest := items[_HITS_IN_VIEW:]:
        summary = f"Show {counted(len(steps) - _HITS_IN_VIEW, 'more fault')}"
        html += f'<details><summary>{summary}</summary><ul class="hits">\n{"".join(rest)}</ul></details>'
    return html


def step_html(step: Step, team: bool, marked_input: str = "") -> str:
    """Return the HTML of when a step happened, and of what it did.

    `marked_input` is HTML to show in place of a call's input.
    """
    if step.html and not marked_input:
        return step.html
    agent = f"<b>agent {step.agent + 1}</b> " if team and step.agent is not None else ""
    turn = f" <span>turn {step.turn}</span>" if step.turn else ""
    seconds = "" if step.seconds is None else f" <span>{duration(step.seconds)}</span>"
    html = (
        f'<div class="when">{agent}<span>step {step.number}</span>{turn}{seconds}</div>\n<div class="what">'
    )
    if step.title:
        html += f"<h3>{inline(step.title[:_LONGEST_TITLE])}{'…' * (len(step.title) > _LONGEST_TITLE)}"
        for tag in step.tags:
            html += f' <span class="tag">{inline(tag)}</span>'
        html += "</h3>\n"
    for quoted in step.quotes:
        if marked_input and quoted is step.quotes[0]:
            html += f"{marked_input}\n"
        elif not quoted.text or quoted.text.isspace():
            continue
        elif quoted.style == "folded":
            html += f"<details><summary>{inline(quoted.label)}</summary>{quote(quoted.text)}</details>\n"
        else:
            html += f"{quote(quoted.text, quoted.style)}\n"
    if step.pair:
        html += _pair_html(*step.pair, step.compared)
    if step.notes:
        html += f'<p class="note">{inline(" ".join(step.notes))}</p>'
    html += "</div>"
    if not marked_input:
        step.html = html
    return html


def _pair_html(true: Quote, shown: Quote, compared: str | None) -> str:
    if compared is None:
        texts = quote(true.text, true.style), quote(shown.text, shown.style)
    else:
        texts = quote_both(true.text, shown.text, within=compared)
    html = ""
    for quoted, text in zip((true, shown), texts, strict=True):
        lead = f'<p class="lead">{inline(quoted.lead)}</p>\n' if quoted.lead else ""
        html += f"<div><h4>{inline(quoted.label)}</h4>\n{lead}{text if quoted.text else ''}</div>\n"
    return f'<div class="pair">{html}</div>\n'
