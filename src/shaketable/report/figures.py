"""How numbers are written, in the terminal and on pages alike."""

import re

from shaketable.analysis.results import Bounds, ContrastSummary, Estimate, Measures, Summary
from shaketable.core.budget import dollars

NO_DATA = "-"
_SHOWN_K = 5
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal or reorder a line."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def percent(share: float | None) -> str:
    if share is None:
        return NO_DATA
    # Only a true 0 or 1 is written as one.
    if 0 < share < 0.005 or 0.995 <= share < 1:
        return "<1%" if share < 0.5 else ">99%"
    return f"{share:.0%}"


def rate(estimate: Estimate | None) -> str:
    if estimate is None:
        return NO_DATA
    if estimate.low is None or estimate.high is None:
        return percent(estimate.value)
    low, high = percent(estimate.low)[:-1], percent(estimate.high)[:-1]
    return f"{percent(estimate.value)} ({low}{'-' if high.isdigit() else ' to '}{high})"


def number(estimate: Estimate | None, style: str = ".3g", scale: int = 1) -> str:
    if estimate is None:
        return NO_DATA
    value = f"{estimate.value * scale:{style}}"
    if estimate.low is None or estimate.high is None:
        return value
    return f"{value} ({estimate.low * scale:{style}} to {estimate.high * scale:{style}})"


def score(estimate: Estimate | None) -> str:
    """To two places, unless those would hide its size or pass it off as a whole number."""
    value = estimate.value if estimate else 0
    hidden = value != round(value) and round(value, 2) == round(value)
    return number(estimate, ".4g" if hidden or abs(value) >= 100 else ".2f")


def difference(contrast: ContrastSummary, *, across_tasks: bool = False) -> str:
    estimate = contrast.difference_across_tasks if across_tasks else contrast.difference
    return number(estimate, "+.0f", 100) if contrast.metric == "pass_rate" else number(estimate, "+.3g")


def bounds(extremes: Bounds | None, *, signed: bool = False) -> str:
    if extremes is None:
        return NO_DATA
    if signed:
        return f"{extremes.worst * 100:+.0f} to {extremes.best * 100:+.0f}"
    return f"{percent(extremes.worst)} to {percent(extremes.best)}"


def metric(contrast: ContrastSummary) -> str:
    return "pass rate, points" if contrast.metric == "pass_rate" else "mean score"


def p_value(p: float | None) -> str:
    return NO_DATA if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def spend(cost_usd: float, held_usd: float, known: bool = True) -> str:
    if not known:
        return f"at least {dollars(cost_usd)}" if cost_usd else "cost unknown"
    return dollars(cost_usd) + (f" + up to {dollars(held_usd)}" if held_usd else "")


def outcomes(measures: Measures) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in measures.outcomes.items()) or NO_DATA


def shown_k(summary: Summary) -> int:
    """One k for a whole table: the largest, up to five, that every scored condition has."""
    return min([_SHOWN_K, *(max(c.pass_hat_k) for c in summary.conditions if c.pass_hat_k)])


def has_partial_scores(summary: Summary) -> bool:
    return any(condition.mean_score != condition.pass_rate for condition in summary.conditions)


def typeset(text: str) -> str:
    """A cell of numbers, with a minus sign and a dash in place of hyphens."""
    text = re.sub(r"(?<=[\d%])-(?=\d)|^-$", "\N{EN DASH}", text)
    return signed(text)


def signed(text: str) -> str:
    text = re.sub(r"(?<![^\s(])[+-](0(?:\.0+)?)(?![\w.])", r"\1", text)
    return re.sub(r"(?<![^\s(])-(?=\d)", "\N{MINUS SIGN}", text)


def mean_count(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"
