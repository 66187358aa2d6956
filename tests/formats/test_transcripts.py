"""The steps of an imported trial: each result under its call, and its error whole."""

import pytest
from kit.harbor import reply, write_json, write_trial
from kit.shared import shared

from shaketable import outputs
from shaketable.report.transcript import build_timeline

SHARED = "[The calls of this turn got one result between them. It is under the turn's other calls.]"


def timeline_of(path):
    dataset = outputs.read(path)
    return build_timeline(dataset.transcript(dataset.rows[0]))


def results_of(path):
    return [call.returned and call.returned.true for call in timeline_of(path).calls]


def write_log(folder, **sample):
    log = {"version": 2, "status": "success", "eval": {"task": "t", "model": "m"}}
    write_json(folder / "log.json", log | {"samples": [{"id": 1, "scores": {"s": {"value": 1}}} | sample]})
    return folder / "log.json"


@pytest.mark.parametrize(
    ("ids", "results", "expected"),
    [
        ("abc", [("c", "3"), ("a", "1"), ("b", "2")], ["1", "2", "3"]),
        ("abc", [(None, "1"), (None, "2"), (None, "3")], ["1", "2", "3"]),
        ("aaa", [("a", "1"), ("a", "2"), ("a", "3")], ["1", "2", "3"]),
        ("abc", [("b", "2"), (None, "1"), ("other", "3")], ["1", "2", "3"]),
        ("abc", [("a", "1")], ["1", None, None]),
        (
            "abc",
            [(None, "New:\n/# ls\npwd\n/# pwd\n/\n/# ls\nx\n/#")],
            ["New:\n/# ls\npwd\n", "/# pwd\n/\n", "/# ls\nx\n/#"],
        ),
        ("abc", [(None, "/# pwd\n/")], [SHARED, "/# pwd\n/", SHARED]),
        ("abc", [(None, "no echo")], [SHARED, SHARED, "no echo"]),
        ("", [(None, "a result with no call")], ["a result with no call"]),
    ],
)
def test_each_result_of_a_harbor_turn_is_under_its_call(tmp_path, ids, results, expected):
    calls = [
        {"tool_call_id": name, "function_name": "bash_command", "arguments": {"keystrokes": f"{typed}\n"}}
        for name, typed in zip(ids, ("ls", "pwd", "ls"), strict=False)
    ]
    observation = {"results": [{"source_call_id": name, "content": text} for name, text in results]}
    write_trial(tmp_path, "t__1", steps=[reply(5, tool_calls=calls, observation=observation)])
    assert results_of(tmp_path) == expected


@pytest.mark.parametrize("ids", [("a", "b"), ("view", "view"), ("", "")])
def test_each_result_of_an_inspect_turn_is_under_its_call(tmp_path, ids):
    arguments = {"command": "view", "path": "/東京"}
    calls = [{"id": name, "function": "view", "arguments": arguments} for name in ids]
    results = [{"content": "one"}, {"content": "part", "error": {"message": "timed out"}}]
    answers = [{"role": "tool", "tool_call_id": i or None} | r for i, r in zip(ids, results, strict=True)]
    log = write_log(tmp_path, messages=[{"role": "assistant", "tool_calls": calls}, *answers])
    assert results_of(log) == ["one", "part\ntimed out"]
    assert timeline_of(log).calls[0].called.input == '{"command": "view", "path": "/東京"}'


def test_an_error_is_whole_with_its_traceback(tmp_path):
    message, traceback = "a line\n" * 500 + "the cause", "Traceback:\n  File x"
    error = {"exception_type": "RuntimeError", "exception_message": message, "exception_traceback": traceback}
    write_trial(tmp_path / "job", "t__1", None, exception_info=error)
    for path in (tmp_path / "job", write_log(tmp_path, error={"message": message, "traceback": traceback})):
        assert outputs.read(path).rows[0].detail.endswith(message)
        assert timeline_of(path).steps[-1].quotes[0].text.endswith(f"{message}\n\n{traceback}")


def test_every_call_of_a_real_job_has_a_result():
    results = results_of(shared("data/harbor-jobs/2026-02-28__00-30-57"))
    assert all(results)
    assert "Readiness score: 0.9" in results[results.index(SHARED) - 1]
