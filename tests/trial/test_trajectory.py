"""Which of an attempt's events a verifier's trajectory holds. tests/contract has it in whole trials."""

import json

from shaketable.core import events
from shaketable.core.model import Usage
from shaketable.formats import atif, timeline
from shaketable.trial.trajectory import TrajectoryLog


def messages(log, *which):
    return [(step["source"], step["message"]) for step in json.loads(log.as_atif(*which))["steps"]]


def test_it_holds_one_episode_and_ends_at_a_timed_snapshot():
    log = TrajectoryLog(
        [
            timeline.instruction_event(1, 1, "First."),
            timeline.reply_event(2, "Early.", "m"),
            events.SnapshotTaken(episode=1, number=1, elapsed_sec=1, paused_sec=0),
            timeline.reply_event(3, "Late.", "m"),
            timeline.instruction_event(4, 2, "Second."),
        ]
    )
    assert messages(log, 1) == [("user", "First."), ("agent", "Early."), ("agent", "Late.")]
    assert messages(log, 1, 1) == [("user", "First."), ("agent", "Early.")]
    assert messages(log, 2) == [("user", "Second.")]


def test_a_teams_trajectory_is_the_one_that_its_whole_events_give():
    transcript = [timeline.instruction_event(1, 1, "Go.")]
    for agent in (1, 0):
        usage = Usage(input_tokens=10 + agent, output_tokens=2)
        reply = timeline.reply_event(2, f"I am {agent}.", "m")
        transcript += [
            reply.model_copy(update={"agent": agent, "usage": usage}),
            events.ToolCalled(agent=agent, call="c", tool="bash", input="ls", eligible=True, fault="empty"),
        ]
    for agent in (0, 1):
        transcript += [
            events.ToolReturned(agent=agent, call="c", true=f"file {agent}", shown=""),
            events.FaultDelivered(agent=agent, call="c", kind="empty", changed="shown"),
        ]
    written = json.loads(TrajectoryLog(transcript).as_atif(1))
    assert written == atif.to_trajectory(transcript, "episode-1", written["agent"])
    assert written["final_metrics"]["total_prompt_tokens"] == 21


def test_a_long_trajectory_loses_nothing_to_compression():
    transcript = [timeline.instruction_event(1, 1, "Go.")]
    for turn in range(400):
        reply = timeline.reply_event(2 + turn / 7, f"Turn {turn},\nin two lines: \u2028é", "m")
        transcript += [
            reply.model_copy(update={"usage": Usage(input_tokens=turn, output_tokens=2)}),
            events.ToolCalled(agent=0, call=f"c{turn}", tool="bash", input="ls", eligible=True, fault=None),
            events.ToolReturned(agent=0, call=f"c{turn}", true="a\r\nb\0", shown=None),
        ]
    written = json.loads(TrajectoryLog(transcript).as_atif(1))
    assert written == atif.to_trajectory(transcript, "episode-1", written["agent"])
    assert len(written["steps"]) == 401
