"""`check` and `replay`, in the terminal."""

from shaketable.cli.terminal import console, say
from shaketable.core.gates import TaskCheck
from shaketable.run.again.replay import Replay

_MARKS = {True: "pass", False: "FAIL", None: "-"}
_SHOWN_CHARACTERS = 2000


def show_check(check: TaskCheck) -> None:
    out, width = console(), max(len(gate.name) for gate in check.gates)
    for gate in check.gates:
        detail = gate.detail.replace("\n", "\n" + " " * (width + 8))
        say(out, f"{_MARKS[gate.passed]:6}{gate.name:{width}}  {detail}")
    say(out, f"{check.task}: {'no gate failed' if check.passed else 'is not fit to measure with'}.", "bold")


def show_replay(replay: Replay) -> None:
    out, how = console(), "with the same" if replay.faults else "without"
    say(
        out,
        f"{replay.trial}: {replay.calls:,} calls again, {how} faults",
        "bold",
    )
    if difference := replay.first_difference:
        say(
            out,
            f"Output first differs at call {difference.call}, {difference.tool}: {difference.input:.300}",
        )
        for when, text in (("Recorded", difference.recorded), ("Now", difference.replayed)):
            say(out, f"{when}:", "bold")
            say(out, "(no result)" if text is None else text[:_SHOWN_CHARACTERS].rstrip("\n"))
    else:
        say(out, "Every output is as recorded.")
    now, then = (
        "no score" if score is None else f"{score:g}" for score in (replay.score, replay.recorded_score)
    )
    say(out, f"Score: {now} ({replay.outcome}). Recorded: {then}.")
    if replay.against_oracle == []:
        say(out, "The files are the same as the oracle's.")
    for file in replay.against_oracle or ():
        say(out, file.path, "bold")
        say(out, file.diff.rstrip("\n"))
    for notice in replay.notices:
        say(out, f"Note: {notice}")
