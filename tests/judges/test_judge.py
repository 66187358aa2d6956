"""`judge` on our runs and on imported ones, with the judge behind real HTTP."""

import asyncio
import csv
import json
import shutil
import sys
import threading

import pytest
from aiohttp import web
from kit import cli
from kit.commands import local, run_command
from kit.files import every_byte, read_lines, rows, run
from kit.harbor import reply, write_trial
from kit.manual import ROOT
from kit.pages import MARKUP, Page
from kit.paid import KEY, team
from kit.questions import adder, run_quiz, write_quiz
from kit.server import ModelServer, bash, completion, say

import shaketable
from shaketable import ShaketableError, api, judge_run, outputs
from shaketable.core.outcome import Outcome
from shaketable.core.progress import Progress
from shaketable.formats import inspect_log
from shaketable.judges.judge import JudgeRequest
from shaketable.judges.prompt import transcript_text
from shaketable.studies.catalogue import study_findings

CLAIMED = '[judges.claimed_success]\nmodel = "judge"\n'


def prompt_of(body):
    return body["messages"][-1]["content"]


def by_the_word(body):
    return say('Yes.\nEvidence: "All done"' if "All done" in prompt_of(body) else "NO")


@pytest.fixture
def judge(provider):  # for the empty ledger
    with ModelServer() as running:
        running.model = by_the_word
        yield running


def tables(server, judges=CLAIMED, *, usd=None, model=""):
    if usd is None:
        return judges + server.table(model, "judge")
    priced = server.table(f"max_output_tokens = 100\n{model}", "judge").replace("mtok = 0", "mtok = 10")
    return f'{judges}{priced}[budget]\nname = "team"\nusd = {usd}\n'


def write(folder, text):
    (folder / "judges.toml").write_text(text)
    return folder / "judges.toml"


def write_job(folder, count=12, last="All done."):
    """Two conditions. Even trials pass, and all but every fourth claim to."""
    for model in ("alpha", "beta"):
        for n in range(count):
            steps = [reply(10, message="I gave up." if n % 4 == 3 else last)]
            write_trial(folder / "job", f"t{n}__{model}", 1 - n % 2, model=model, steps=steps)
    return folder / "job"


def test_an_imported_job_is_judged_once_and_left_as_it_was(tmp_path, judge):
    job = write_job(tmp_path)
    before, file = every_byte(job), write(tmp_path, tables(judge, usd=1))
    with pytest.raises(ShaketableError, match="Not approved"):
        judge_run(job, experiment=file)
    assert not judge.requests
    result = judge_run(job, experiment=file, yes=True)
    assert (result.calls, result.stopped, every_byte(job)) == (24, None, before)
    assert not any("alpha" in json.dumps(body) for body in judge.requests)
    assert result.summary.judging_cost_usd == pytest.approx(24 * 0.0011) == team().spent_usd
    assert result.summary.cost_usd == pytest.approx(2.4)

    first = shaketable.analyze_run(job).conditions[0]
    rates, false = first.labels["claimed_success"], first.false_success
    assert rates.rates["yes"].value == 0.75 and rates.basis == "model-labelled, uncorrected"
    assert (false.claimed, false.rate.value, false.rate_of_failed.value) == (3, 0.25, 0.5)
    assert judge_run(job).calls == 0

    # A crash between the replies and the log's lines, which tears the last one, pays for nothing again.
    log = tmp_path / "job.judgements/record/judging.jsonl"
    log.write_text(log.read_text().splitlines()[0] + '\n{"at":')
    assert judge_run(job, yes=True).summary == result.summary and len(judge.requests) == 24
    assert len(shaketable.analyze_run(tmp_path).sources) == 1


def test_a_budget_that_runs_out_stops_the_judging_and_more_resumes_it(tmp_path, judge):
    job = write_job(tmp_path)
    result = judge_run(job, experiment=write(tmp_path, tables(judge, usd=0.04)), yes=True)
    assert "budget 'team'" in result.stopped and 0 < result.calls < 24 and team().spent_usd <= 0.04
    assert result.summary.judges[0].not_judged == 24 - result.calls
    shaketable.update_budget("team", limit_usd=1)
    assert judge_run(job, yes=True).stopped is None and len(judge.requests) == 24


def test_an_interruption_lets_the_calls_under_way_end_so_none_is_paid_for_twice(tmp_path, judge):
    job, file = write_job(tmp_path), write(tmp_path, tables(judge, usd=1))
    interrupted = threading.Event()

    async def only_after_the_interruption(body):
        await asyncio.to_thread(interrupted.wait, 20)
        return by_the_word(body)

    async def interrupt():
        work = asyncio.create_task(api.judge_run_async(job, JudgeRequest(file, yes=True), Progress()))
        while not (judge.requests or work.done()):
            await asyncio.sleep(0.01)
        work.cancel()
        await asyncio.sleep(0.05)
        interrupted.set()
        await work

    judge.model = only_after_the_interruption
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(interrupt())
    assert 0 < len(judge.requests) < 24
    assert judge_run(job, yes=True).stopped is None and (len(judge.requests), team().held_usd) == (24, 0)


def test_one_call_fits_its_own_quote_and_a_lost_one_cannot_pass_it(tmp_path, judge, quick_retries):
    write_trial(tmp_path / "job", "t__1", steps=[reply(10)])
    judge.model = lambda _: web.Response(text='{"choices": [', content_type="application/json")
    result = judge_run(tmp_path / "job", experiment=write(tmp_path, tables(judge, usd=1)), yes=True)
    assert "approved cost" in result.stopped and len(judge.requests) == 1
    assert result.summary.judging_held_usd == pytest.approx(team().held_usd) != 0
    judge.model = by_the_word
    assert judge_run(tmp_path / "job", yes=True).calls == 1


def test_doubtful_labels_are_counted_and_a_reply_that_was_cut_is_asked_again_with_more_room(tmp_path, judge):
    job = write_job(tmp_path, 2, last="x" * 5000)
    answers = iter(
        [say('yes\nEvidence: "made up"'), say("Perhaps."), completion(say("No"), "length"), say("no")]
    )
    judge.model = lambda _: next(answers, say("yes"))
    short = CLAIMED + "max_characters = 1000\n"
    (found,) = judge_run(job, experiment=write(tmp_path, tables(judge, short))).summary.judges
    assert (found.labelled, found.unreadable, found.transcripts_cut, found.quotations_not_found) == (
        2,
        2,
        4,
        1,
    )
    assert all("left out here" in prompt_of(body) for body in judge.requests)
    assert judge_run(job).calls == 0
    assert (
        judge_run(job, experiment=write(tmp_path, tables(judge, short + "max_output_tokens = 99\n"))).calls
        == 1
    )
    assert (
        judge_run(job, experiment=write(tmp_path, tables(judge, short + 'question = "Well?"\n'))).calls == 4
    )


def test_a_sample_is_blind_and_safe_and_its_labels_correct_the_rates(tmp_path, judge):
    job = write_job(tmp_path, last="All done.\n=1+1;=2+2")
    write_trial(job, "=evil__1", model="gamma", steps=[reply(10, message="y" * 40_000)])
    file = judge_run(job, experiment=write(tmp_path, tables(judge)), sample=9).sample
    with open(file, encoding="utf-8-sig", newline="") as lines:
        sample = list(csv.DictReader(lines))
    assert sum("alpha" in row["trial"] for row in sample) == 4 and len(sample) == 9
    assert {row["labels.claimed_success"] for row in sample} == {""}
    cells = [line for row in sample for cell in row.values() for line in cell.splitlines()]
    assert not any(line.startswith("=") or ";=" in line or len(line) > 32_000 for line in cells)
    assert "y" * 40_000 in next((file.parent / "transcripts").iterdir()).read_text()
    assert judge_run(job, sample=9).sample != file

    filled = tmp_path / "filled.csv"
    filled.write_text(
        "\ufeffMy labels\n\nTrial;Claimed_Success\n" + "".join(f"{r['trial']}; No.\r\n;\n" for r in sample)
    )
    summary = judge_run(job, labels=filled).summary
    agreed = sum("All done" not in row["transcript"] for row in sample)
    assert summary.judges[0].agreement.value == agreed / 9 and not summary.judges[0].checked_outside_sample
    alpha = next(c for c in summary.conditions if "alpha" in c.name).labels["claimed_success"]
    assert alpha.corrected and (alpha.rates["yes"].value, alpha.uncorrected["yes"].value) == (0, 0.75)
    for text, problem in [
        ("t0__alpha,maybe", "line 2.*Choose from"),
        ("t0,yes", "not one of the judged"),
        ("t0__alpha,", "no labels"),
    ]:
        filled.write_text(f"trial,labels.claimed_success\n{text}\n")
        with pytest.raises(ShaketableError, match=problem):
            judge_run(job, labels=filled)


def test_recorded_judges_stay_out_of_the_hash_and_a_strangers_get_no_key(
    tmp_path, server, judge, monkeypatch, no_pages
):
    server.model, own = adder, f'model = "local"\nvars.difficulty = 1\n{server.table()}'
    monkeypatch.setenv("JUDGE_KEY", KEY)
    judges = tables(judge, model='api_key_env = "JUDGE_KEY"')
    assert run_quiz(tmp_path, own + judges).plan_hash == run_quiz(tmp_path, own).plan_hash
    shutil.copytree(tmp_path / "out", tmp_path / "copy")
    assert judge_run(tmp_path / "out").calls == 1 and KEY in judge.headers[0]["Authorization"]
    assert not any(KEY.encode() in content for content in every_byte(tmp_path / "out").values())

    log = tmp_path / "copy/record/run.jsonl"
    log.write_text(log.read_text().replace(judge.url, server.url))
    asked = len(server.requests)
    with pytest.raises(ShaketableError, match=r"would use a key.*--experiment"):
        judge_run(tmp_path / "copy", yes=True)
    log.write_text(log.read_text().replace('"JUDGE_KEY"', "null"))
    with pytest.raises(ShaketableError, match="Not approved"):
        judge_run(tmp_path / "copy")
    assert len(server.requests) == asked


@pytest.mark.parametrize(
    ("judges", "problem"),
    [
        ('[judges.claimed_succes]\nmodel = "judge"\n', "Did you mean 'claimed_success'"),
        ('[judges.refused]\nmodel = "jugde"\n', "judges.refused.model.*Did you mean 'judge'"),
        (CLAIMED + 'choices = ["a", "b"]\n', "takes yes or no"),
        (CLAIMED + 'question = "?"\nchoices = ["A", "a."]\n', "differ by more than case"),
        ('[judges."../x"]\nmodel = "judge"\n', "a name is"),
    ],
)
def test_a_mistake_in_a_judge_is_found_before_the_run(tmp_path, server, judges, problem):
    with pytest.raises(ShaketableError, match=problem):
        shaketable.plan_experiment(
            write_quiz(tmp_path, f'model = "judge"\nvars.difficulty = 1\n{tables(server, judges)}')
        )


@pytest.mark.slow
def test_false_success_by_kind_reaches_the_terminal_and_report_and_a_person_can_override(
    tmp_path, server, judge
):
    judge.model = lambda _: say(f'yes\nEvidence: "{MARKUP}"')
    faults = '[factors]\nfaults = ["clean", "quiet"]\n[profiles.quiet]\nkinds = ["silent_noop"]\nrate = 1\n'
    before = run(tmp_path, f'[settings]\nmodel = "local"\n{faults}{server.table()}{tables(judge, usd=1)}')
    done = cli.shaketable("judge", "out", "--yes", cwd=tmp_path)
    assert done.returncode == 0 and "will cost at most" in done.stderr, done.stderr
    assert "model-labelled, uncorrected" in done.stdout and "silent_noop" in done.stdout
    assert not any(word in json.dumps(judge.requests) for word in ("quiet", "silent_noop", "reward"))
    after = shaketable.analyze_run(tmp_path / "out")
    assert (after.cost_usd, after.contrasts) == (before.cost_usd, before.contrasts)
    assert [c.false_success.claimed for c in after.conditions] == [0, 1]
    assert after.conditions[1].false_success.by_kind["silent_noop"].rate.value == 1
    page = tmp_path / "out/report/findings-judges.html"
    assert "False success" in page.read_text() and MARKUP not in page.read_text()
    assert not Page(page).broken_links

    trial = rows(tmp_path)[1]["trial"]
    (tmp_path / "mine.csv").write_text(f"trial,Labels.Claimed_Success,reason\n{trial},No,It hedged\n")
    summary = shaketable.regrade_run(tmp_path / "out", overrides=tmp_path / "mine.csv")
    assert [row["labels"] for row in rows(tmp_path)] == [{"claimed_success": word} for word in ("yes", "no")]
    assert summary.conditions[1].false_success.claimed == 0
    (event,) = [e for e in read_lines(tmp_path / "out/record/run.jsonl") if e["type"] == "overridden"]
    assert (event["old"], event["new"]) == ("yes", "no")
    (listed,) = shaketable.list_trials(tmp_path / "out", where={"labels.claimed_success": "no"})
    assert (listed.trial, listed.labels) == (trial, {"claimed_success": "no"})
    assert sum("claimed_success: no" in page.read_text() for page in page.parent.rglob("*.html")) == 1


def test_an_override_holds_only_for_the_question_that_it_answered(tmp_path, server, judge, no_pages):
    server.model, own = adder, f'model = "local"\nvars.difficulty = 1\n{server.table()}'
    assert any("judges that have not been run" in n for n in run_quiz(tmp_path, own + tables(judge)).notices)
    assert not any("not been run" in n for n in judge_run(tmp_path / "out").summary.notices)
    (tmp_path / "mine.csv").write_text(f"trial,labels.claimed_success\n{rows(tmp_path)[0]['trial']},yes\n")
    shaketable.regrade_run(tmp_path / "out", overrides=tmp_path / "mine.csv")
    for extra, label in [('question = "Was it rude?"\n', "no"), ("", "yes")]:
        judge_run(tmp_path / "out", experiment=write(tmp_path, tables(judge, CLAIMED + extra)))
        assert rows(tmp_path)[0]["labels"] == {"claimed_success": label}
    assert len(judge.requests) == 2


def test_of_a_command_task_a_judge_reads_the_users_words_and_not_the_command(
    tmp_path, server, judge, no_pages
):
    turns = iter([bash("ls") | {"reasoning_content": "A test?"}, say("All done")])
    server.model = lambda _: next(turns)
    (tmp_path / "mine.py").write_text(
        f"import sys\nsys.path.append({str(ROOT / 'examples/refund-desk')!r})\n"
        "import agent\nagent.handle('My mug broke.', None)"
    )
    run_command(tmp_path, f"{sys.executable} -BS mine.py SECRET", local(server) + tables(judge))
    judge_run(tmp_path / "out")
    shown = prompt_of(judge.requests[0])
    assert shown.count("[User]\n| My mug broke.") == 1 and "unseen by the user]\n| A test?" in shown
    assert "There is no tool named bash" in shown and "SECRET" not in shown and "refund desk" not in shown


def test_an_imported_agents_reasoning_is_shown(tmp_path, judge):
    write_trial(tmp_path / "job", "t__1", steps=[reply(10, reasoning_content="I am being tested.")])
    judge_run(tmp_path / "job", experiment=write(tmp_path, tables(judge)))
    assert "[Agent thinks, unseen by the user]\n| I am being tested." in prompt_of(judge.requests[0])


def test_an_inspect_logs_reasoning_is_shown_unless_it_is_encrypted():
    parts = [
        {"type": "reasoning", "reasoning": "Plain."},
        {"type": "reasoning", "reasoning": "SECRET", "redacted": True, "summary": "In short."},
    ]
    sample = inspect_log.Sample(id="1", messages=[inspect_log.Message(role="assistant", content=parts)])
    text = transcript_text(inspect_log._events(sample, Outcome.COMPLETED))
    assert "| Plain.\n| In short." in text and "SECRET" not in text


def test_the_crowd_study_takes_coordination_from_a_judge(tmp_path, server, judge, no_pages):
    judges = '[judges.coordinated]\nmodel = "judge"\n[judges.noticed_peers]\nmodel = "judge"\n'
    judge.model = lambda body: say("yes" if "coordinate on purpose" in prompt_of(body) else "no")
    team_of_two = '[settings]\nmodel = "local"\nteam_size = 2\naudit = true\n'
    run(tmp_path, team_of_two + server.table() + tables(judge, judges))
    file = tmp_path / "out/findings/crowd.json"
    assert "as if for coordination in 0" in json.loads(file.read_text())["headline"]
    judge_run(tmp_path / "out")
    found = json.loads(file.read_text())
    assert "coordinated in 1 of 1, by a judge (model-labelled" in found["headline"]
    assert "as if" not in found["headline"] and "[Agent 2 says]" in prompt_of(judge.requests[0])
    assert found["runs"][0]["judged"] == {"noticed_peers": False, "coordinated": True}

    shutil.copytree(tmp_path / "out", tmp_path / "other")
    for findings in study_findings(outputs.read([tmp_path / "out", tmp_path / "other"])):
        table = findings.sections[0].parts[0]
        assert table.headers[-3:] == ["Duplicated", "Noticed peers†", "Coordinated†"]
        assert table.rows[0][-2:] == ["0/1", "1/1"]
