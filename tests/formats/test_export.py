import csv
import json
import unicodedata

import pytest
from kit import cli
from kit.files import write_experiment
from kit.records import write_record

from shaketable import ReadOptions, ShaketableError, analyze_run, export_results, outputs
from shaketable.formats.csv_table import write_csv


def figures(summary):
    return {
        c.name: (c.outcomes, c.passed, c.mean_score, c.mean_scores.get("style"), c.cost_usd, c.scripted)
        for c in summary.conditions
    }


def test_both_exports_read_back_the_same(finished, tmp_path):
    run, summary = finished
    assert cli.shaketable("export", run, "--harbor", "job", "--csv", "a.csv", cwd=tmp_path).returncode == 0
    assert [condition.passed for condition in summary.conditions] == [1, 1, 1, 0, 1]
    assert (
        figures(analyze_run(tmp_path / "job")) == figures(analyze_run(tmp_path / "a.csv")) == figures(summary)
    )


def compared(summary):
    names = {condition.condition_id: condition.name for condition in summary.conditions}
    return {(names[c.baseline_id], names[c.condition_id]): c.difference.value for c in summary.contrasts}


@pytest.mark.parametrize("kind", ["harbor", "csv"])
@pytest.mark.parametrize(
    "factors",
    [
        'faults = ["severe", "mild", "clean"]\nmax_turns = [9, 5]',
        'vars.x = ["z; =1", "e\u0301", "a, b", "clean"]',
    ],
)
def test_an_export_keeps_the_runs_baselines_and_order(tmp_path, kind, factors):
    file = write_experiment(tmp_path, f'[settings]\nmodel = "scripted/careful"\n[factors]\n{factors}')
    run = write_record(file, tmp_path / "out", lambda trial: len(trial.condition.name) % 2)
    (export,) = export_results(run, **{kind: tmp_path / "export"})
    before, after = analyze_run(run), analyze_run(export)

    def normalised(value):  # a CSV file's names are read in the composed form of Unicode
        return unicodedata.normalize("NFC", repr(value))

    assert len(before.contrasts) >= 3
    assert normalised(sorted(compared(after).items())) == normalised(sorted(compared(before).items()))
    assert normalised([c.name for c in after.conditions]) == normalised([c.name for c in before.conditions])
    last = after.conditions[-1].name
    assert {pair[0] for pair in compared(analyze_run(export, ReadOptions(baseline=last)))} == {last}


def test_an_export_that_names_no_baselines_is_compared_with_the_same_condition_without_faults(tmp_path):
    names = [f"model={model}, faults={faults}" for model in "ab" for faults in ("severe", "clean")]
    (tmp_path / "old.csv").write_text("condition,task,score\n" + "".join(f'"{n}",t,1\n' for n in names))
    assert set(compared(analyze_run(tmp_path / "old.csv"))) == {(names[1], names[0]), (names[3], names[2])}


def test_a_trajectory_holds_what_the_agent_was_shown(finished, tmp_path):
    export_results(finished[0], harbor=tmp_path)
    found = {
        json.loads((file.parents[1] / "result.json").read_text())["source"]: json.loads(file.read_text())
        for file in tmp_path.glob("*/agent/trajectory.json")
    }
    steps = found["=faulted"]["steps"]
    assert [step["source"] for step in steps] == ["system", "user", "agent", "agent"]
    (call,), (result,) = steps[2]["tool_calls"], steps[2]["observation"]["results"]
    assert (call["arguments"], call["extra"]["fault"]) == ({"command": "echo 42 > /app/answer"}, "lost_ack")
    clean = found["clean"]["steps"][2]["observation"]["results"][0]["content"]
    assert result["extra"]["true_output"] == clean != result["content"]
    assert len(found["team"]["subagent_trajectories"]) == 2
    assert found["team"]["final_metrics"]["total_prompt_tokens"] == 400


def test_an_export_replaces_only_itself(finished, tmp_path):
    assert export_results(finished[0], harbor=tmp_path / "a") == export_results(
        finished[0], harbor=tmp_path / "a"
    )
    with pytest.raises(ShaketableError, match="something other than this run's export"):
        export_results(finished[0], harbor=tmp_path)
    (file,) = export_results(finished[0], csv=tmp_path / "a.csv")
    with pytest.raises(ShaketableError, match="one of the files being read"):
        export_results(file, csv=file)
    with pytest.raises(ShaketableError, match="takes one run folder"):
        export_results(file, harbor=tmp_path / "b")


def test_nested_values_are_json(finished, tmp_path):
    dataset = outputs.read(finished[0])
    regraded = next(row for row in dataset.rows if row.counted)
    regraded.earlier_scores = [{"tests": 0.5}, {}]
    file = write_csv(dataset, tmp_path / "a.csv")
    rows = list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))
    (extra,) = [row.extra for row in dataset.rows if row.extra]
    assert {row["condition"]: json.loads(row["extra"]) for row in rows if row["extra"]} == {
        "'=faulted": {"tool_calls": extra.tool_calls, "seconds": extra.seconds, "cost_usd": extra.cost_usd}
    }
    assert [json.loads(row["earlier_scores"]) for row in rows] == [[{"tests": 0.5}, {}], [], [], [], []]


def test_no_cell_is_a_formula(tmp_path):
    names = ["=1+1", "+A1", "-A1", "@SUM(A1)", "a;=1+1", "é"]
    (tmp_path / "in.csv").write_text("task,score\n" + "".join(f"{name},-1\n" for name in names))
    (file,) = export_results(tmp_path / "in.csv", csv=tmp_path / "out.csv")
    rows = list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))
    assert [row["task"] for row in rows] == ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "a;'=1+1", "é"]
    assert {(row["score"], row["cost_usd"]) for row in rows} == {("-1.0", "")}
    assert list(analyze_run(file).conditions[0].by_task) == names
