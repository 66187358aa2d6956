import json
import zipfile

import pytest
from kit.harbor import write_json

from shaketable import ReadOptions, ShaketableError, analyze_run, outputs

SPEC = {"task": "quiz", "model": "m", "dataset": {"sample_ids": [1, 2, 3]}, "config": {"epochs": 2}}


def sample(number, value, **more):
    return {"id": number, "epoch": 1, "scores": {"match": {"value": value}}} | more


def write_log(folder, samples, **more):
    write_json(
        folder / "log.json", {"version": 2, "status": "success", "eval": SPEC, "samples": samples} | more
    )
    return folder / "log.json"


def test_grades_words_and_numbers_are_scores_and_nothing_else_is(tmp_path):
    values = ["C", "P", "I", "N", True, "no", "0.25", 0.75, "maybe", [1], float("nan")]
    dataset = outputs.read(write_log(tmp_path, [sample(n, value) for n, value in enumerate(values)]))
    assert [row.score for row in dataset.rows] == [1, 0.5, 0, 0, 1, 0, 0.25, 0.75, None, None, None]
    assert "'maybe' for quiz/8.1" in dataset.notices[0]


def test_errors_are_missing_and_limits_are_graded(tmp_path):
    samples = [
        sample(1, "I", error={"message": "RateLimitError"}),
        sample(2, "I", error={"message": "CancelledError()"}),
        sample(3, "C", limit={"type": "time"}),
        sample(4, "I", limit={"type": "token"}),
    ]
    results = {"total_samples": 4, "scores": [{"name": "match", "metrics": {"accuracy": {"value": 0.25}}}]}
    summary = analyze_run(write_log(tmp_path, samples, results=results))
    (found,) = summary.conditions
    assert set(found.outcomes) == {"infrastructure_error", "interrupted", "timeout", "limit"}
    assert (found.passed, found.scored, found.cost_known) == (1, 2, False)
    assert "The log's summary has 0.25 for match. Its samples give 0.5." in summary.notices


def test_a_table_of_values_gives_named_scores(tmp_path):
    log = write_log(tmp_path, [sample(1, {"right": "C", "brief": 0})])
    assert analyze_run(log).conditions[0].mean_scores == {"match.right": 1, "match.brief": 0}
    assert analyze_run(log, ReadOptions(score="match.brief")).conditions[0].passed == 0


def test_in_a_folder_of_logs_models_meet_on_the_same_task(tmp_path):
    for name in ("aa", "ab", "ba", "bb", "ca"):
        log = {"version": 2, "eval": {"task": name[0], "model": name[1]}, "samples": [sample(1, "C")]}
        write_json(tmp_path / f"{name}.json", log)
    summary = analyze_run(tmp_path)
    pairs = [(c.baseline["source"], c.condition["source"]) for c in summary.contrasts]
    assert pairs == [("aa.json", "ab.json"), ("ba.json", "bb.json")]
    assert summary.notices[-1].endswith("can't be compared: ca.json.")


def test_a_log_that_never_ended_is_read_from_its_journal(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.eval", "w") as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": SPEC}))
        archive.writestr("samples/1_epoch_1.json", json.dumps(sample(1, "C")))
    write_json(tmp_path / "logs.json", {"a.eval": {}})
    summary = analyze_run(tmp_path)
    assert (summary.planned, summary.finished, summary.conditions[0].missing) == (6, 1, 5)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.eval", "PK", "is not an Inspect log"),
        ("a.json", '{"eval": {', "is not an Inspect log"),
        ("result.json", "{}", "For a Harbor job, name its folder"),
        ("a.json", json.dumps({"eval": SPEC}), "holds no trials"),
    ],
)
def test_what_cannot_be_read_is_explained(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ShaketableError, match=message):
        analyze_run(tmp_path / name)
