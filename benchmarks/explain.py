"""How often `explain` finds a planted cause, how many reruns it takes, and what forking saves.

Each case is a run and an explanation through the public functions: the real scheduler, gateway, faults, forks
and record. Only the task is a stand-in. Its agent works in this process, so that a rerun starts no program.

The agent reads 16 parts in order, reads one again after an error, and then answers. Eight of the reads
get a fault. An error adds a call, so removing one moves every later call. The scripted model answers wrongly
90% of the time if it has seen the cause, and 10% of the time if not. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import shaketable
from shaketable.core.base import Json
from shaketable.core.model import Tool
from shaketable.core.outcome import Outcome
from shaketable.providers.base import calls_in
from shaketable.studies.catalogue import study_resources
from shaketable.trial.attempt import AttemptContext, AttemptResult, AttemptSpec, PreparedTask
from shaketable.trial.preparing import TaskBuilder
from shaketable.trial.team import Team

PARTS, FAULTS = 16, 8
FAILS_WITH, FAILS_WITHOUT = 0.9, 0.1
LEAST_RIGHT, MOST_WRONG = 0.95, 0.02
MOST_RERUNS = {1: 14, 2: 22}  # by the number of faults in the cause
READ = Tool("read_part", "Read a part.", {"type": "object", "properties": {"part": {"type": "string"}}})
AIMED = '{{ kind = "{}", tool = "read_part", words = ["{}"] }}'
EXPERIMENT = """
tasks = [{{ command = "never run" }}]
settings = {{ model = "scripted/planted", faults = "eight" }}
tools.reads = ["read_part"]
profiles.eight.aimed = [{aimed}]
"""


class PlantedModel:
    """A scripted model that goes by its messages and by chance. It counts the calls that reach it."""

    def __init__(self) -> None:
        self.cause: set[str] = set()
        self.random = random.Random()
        self.calls = 0

    def __call__(self, messages: list[Json]) -> Json:
        self.calls += 1
        read, troubled = 0, set()
        results = [message["content"] for message in messages if message["role"] == "tool"]
        for result in results:
            troubled |= set() if "whole" in result else {f"part-{read}"}
            read += "error" not in result
        if read < PARTS:
            function = {"name": READ.name, "arguments": json.dumps({"part": f"part-{read}"})}
            return {"tool_calls": [{"id": f"call_{len(results)}", "function": function}]}
        fails = self.random.random() < (FAILS_WITH if self.cause <= troubled else FAILS_WITHOUT)
        return {"content": "wrong" if fails else "right"}


class InProcessTask(PreparedTask):
    """A task whose agent is this loop. It passes if the model's last word is "right"."""

    async def run(self, spec: AttemptSpec, context: AttemptContext, team: Team) -> AttemptResult:
        agent = team.members[0].context
        client, dialect = agent.client, agent.client.dialect
        history = [dialect.user_item("Read every part.")]
        while True:
            reply = await client.complete(dialect.request(client.model, agent.settings, "", history, [READ]))
            if not (calls := calls_in(dialect, reply.items)):
                return AttemptResult(Outcome.COMPLETED, "", float(dialect.text(reply.items) == "right"))
            history += [*reply.items, *dialect.result_items([(c.id, '{"text": "whole"}') for c in calls])]


@dataclass(frozen=True)
class Case:
    """How one explanation went."""

    is_right: bool
    is_wrong: bool
    reruns: int
    model_calls: int  # as the model counted them
    all_calls: int  # the replies that the reruns' agents got, which whole reruns would all have paid for


def explain_one(model: PlantedModel, size: int, number: int) -> Case:
    """Plant a cause of `size` faults, run the trial until it fails, and explain it."""
    model.random.seed(f"{size} {number}")
    parts = [f"part-{n}" for n in sorted(model.random.sample(range(PARTS), FAULTS))]
    model.cause = set(model.random.sample(parts, size))
    kinds = model.random.choices(["error", "empty"], k=FAULTS)
    aimed = ", ".join(map(AIMED.format, kinds, parts))
    while True:
        with tempfile.TemporaryDirectory() as scratch:
            file, out = Path(scratch, "experiment.toml"), Path(scratch, "out")
            file.write_text(EXPERIMENT.format(aimed=aimed))
            if shaketable.run_experiment(file, out, yes=True).conditions[0].passed:
                continue
            model.calls = 0
            found = shaketable.explain_trial(out, "command.1.", experiment=file, yes=True)
        if len(found.faults) != FAULTS or found.model_calls != model.calls or found.notices:
            sys.exit(f"A case did not go as it was planted: {found.model_dump_json()}")
        named = {json.loads(fault.input)["part"] for fault in found.cause or ()}
        is_right = named == model.cause and not found.each_is_enough
        is_wrong = found.cause is not None and not is_right
        return Case(is_right, is_wrong, found.reruns, model.calls, model.calls + found.replayed_calls)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200, help="for each size of cause")
    parser.add_argument("--sizes", type=int, nargs="+", default=list(MOST_RERUNS), choices=MOST_RERUNS)
    options, model, missed = parser.parse_args(), PlantedModel(), False
    resources = replace(study_resources(), scripts={"planted": model})
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, SHAKETABLE_HOME=home),
        mock.patch("shaketable.api.study_resources", return_value=resources),
        mock.patch("shaketable.execution.study_resources", return_value=resources),
        mock.patch("shaketable.outputs.write_site"),  # drawing a run's figures would take most of the time
        mock.patch.object(TaskBuilder, "prepare", return_value=InProcessTask()),
    ):
        for size in options.sizes:
            cases = [explain_one(model, size, number) for number in range(options.cases)]
            right, wrong = (
                statistics.mean(c.is_right for c in cases),
                statistics.mean(c.is_wrong for c in cases),
            )
            reruns = statistics.mean(case.reruns for case in cases)
            forked, whole = (
                statistics.mean(getattr(c, name) for c in cases) for name in ("model_calls", "all_calls")
            )
            is_met = right >= LEAST_RIGHT and wrong <= MOST_WRONG and reruns <= MOST_RERUNS[size]
            missed |= not is_met
            print(
                f"A cause of {size}, {len(cases)} cases: {right:.1%} right (at least {LEAST_RIGHT:.0%}),"
                f" {wrong:.1%} wrong (at most {MOST_WRONG:.0%}), {reruns:.1f} reruns (at most"
                f" {MOST_RERUNS[size]}){' MISSED' * (not is_met)}\n  {forked:.0f} model calls, against"
                f" {whole:.0f} for whole reruns: {1 - forked / whole:.0%} saved",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
