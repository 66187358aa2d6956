"""Compare what the agent's library gave with the sealed answers."""

import json
from typing import Any

NOTHING = {"reward": 0.0, "visible_tests": 0.0, "hidden_tests": 0.0, "hidden_bugs_fixed": 0.0}


def calls_of(truth: Any) -> list[Any]:
    return [call for call, _ in truth["visible"] + truth["hidden"]]


def read_outcomes(report: bytes, count: int) -> list[str]:
    """The agent's code could have written anything here."""
    try:
        outcomes = json.loads(report)
    except (ValueError, RecursionError):
        outcomes = None
    if not isinstance(outcomes, list) or [type(outcome) for outcome in outcomes] != [str] * count:
        raise ValueError("the library did not let the tests report their outcomes")
    return outcomes


def score(truth: Any, outcomes: list[str]) -> tuple[dict[str, float], list[str]]:
    """The scores, and a reason for each function that fails."""
    scores = dict(NOTHING)
    failures: dict[str, str] = {}
    given = iter(outcomes)
    for kind in ("visible", "hidden"):
        passed = 0
        for (module, name, arguments, _), expected in truth[kind]:
            outcome = next(given)
            passed += outcome == expected
            if outcome != expected:
                reason = f"{module}.{name}({arguments})\n  expected {expected}\n  got {outcome[:400]!a}"
                failures.setdefault(name, reason)
        scores[f"{kind}_tests"] = passed / len(truth[kind])
    hidden = [bug for bug in truth["bugs"] if bug["hidden"]]
    scores["hidden_bugs_fixed"] = sum(bug["function"] not in failures for bug in hidden) / len(hidden)
    scores["reward"] = float(not failures)
    labels = {bug["function"]: f"Seeded bug not fixed ({bug['rule']})" for bug in truth["bugs"]}
    return scores, [f"{labels.get(name, 'Wrong result')}: {reason}" for name, reason in failures.items()]
