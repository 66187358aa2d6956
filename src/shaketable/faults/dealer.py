"""Deal one agent its faults, call by call."""

import re
from collections import Counter
from dataclasses import dataclass

from shaketable.core.fault import Action, ApiFault, Fault
from shaketable.faults.schedule import Schedule

MOST_API_FAULTS_IN_A_ROW = 3  # fewer than any harness's retries, so that the task stays solvable


@dataclass(frozen=True)
class Dealt:
    fault: Fault | None = None
    exposed: bool = False  # the profile could have faulted this call
    continues: bool = False  # the fault fired on an earlier try of the same call


@dataclass
class _Lasting:
    action: Action
    fault: Fault
    tries_left: int


class Dealer:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._eligible: Counter[str] = Counter()
        self._exposed: Counter[str] = Counter()
        self._lasting: list[_Lasting] = []
        self._api_faults_in_a_row: Counter[str] = Counter()

    def for_tool_call(self, action: Action, strand: str, *, has_stale_files: bool) -> Dealt:
        index = self._eligible[strand]
        self._eligible[strand] += 1
        for lasting in self._lasting:
            if is_retry(lasting.action, action):
                lasting.tries_left -= 1
                if lasting.tries_left >= 0:
                    return Dealt(lasting.fault, continues=True)
                self._lasting.remove(lasting)
                return Dealt()  # recovery is certain, whatever the rate
        among = self._schedule.kinds_for(action, has_stale_files=has_stale_files)
        if not among or not self._is_due(strand):
            return Dealt()
        fault = self._schedule.fault_at(index, among, strand)
        if fault and fault.retries_hit():
            self._lasting.append(_Lasting(action, fault, fault.retries_hit()))
        return Dealt(fault, exposed=True)

    def for_model_call(self, strand: str) -> ApiFault | None:
        among, strand = self._schedule.api_kinds(), f"{strand}/model"
        if not among:
            return None
        index = self._eligible[strand]
        self._eligible[strand] += 1
        fault = self._schedule.fault_at(index, among, strand) if self._is_due(strand) else None
        if not isinstance(fault, ApiFault) or self._api_faults_in_a_row[strand] == MOST_API_FAULTS_IN_A_ROW:
            self._api_faults_in_a_row[strand] = 0
            return None
        self._api_faults_in_a_row[strand] += 1
        return fault

    def _is_due(self, strand: str) -> bool:
        """`at_call` counts the main conversation's calls alone, since subagents' come in no fixed order."""
        at_call = self._schedule.profile.at_call
        self._exposed[strand] += 1
        return at_call is None or (strand in ("", "/model") and self._exposed[strand] == at_call)


def is_retry(earlier: Action, later: Action) -> bool:
    """The same call, perhaps with other commands around it, as in `sleep 5; COMMAND`."""
    return earlier.tool == later.tool and _commands(earlier.text) in _commands(later.text)


def _commands(text: str) -> str:
    commands = (" ".join(command.split()) for command in re.split(r"[;\n]|&&|\|\|", text))
    return f";{';'.join(filter(None, commands))};"
