import re
from dataclasses import replace

import pytest
from kit.files import DOCKERFILE, every_byte, run, write_task
from kit.pages import Page, pages_of
from kit.server import ModelServer, bash, results_in, say
from kit.shared import shared

from shaketable import ShaketableError, api, outputs, write_report
from shaketable.analysis.findings import Findings, Section
from shaketable.core.userfile import read_toml, validate
from shaketable.experiment.conditions import expand_conditions
from shaketable.experiment.schema import ExperimentFile
from shaketable.outputs import report_of_results
from shaketable.report.public import public_report
from shaketable.studies.base import Study
from shaketable.studies.catalogue import STUDIES
from shaketable.tasks.checks import Gate, TaskCheck, save_check
from shaketable.tasks.loading import load_task

PLACES = (  # noqa: SIM905 (a list would take a line for each)
    "instruction document fixture solution shortcut command file reply reasoning system body level model "
    "setting"
).split()
KEY = "sk-PLANTED-key-0123456789"

EXPERIMENT = """
[settings]
model = "local"
agent_args.system_prompt = "PLANTED_system"
vars.note = "PLANTED_setting"
faults = "all"
[factors]
vars.tone = ["polite", "PLANTED_level"]
extra_body.user = ["PLANTED_body"]
[profiles.all]
rate = 1
kinds = ["truncate"]
[models.local]
base_url = "{url}"
id = "PLANTED_model"
api_key_env = "PLANTED_KEY_NAME"
input_usd_per_mtok = 0
output_usd_per_mtok = 0
"""


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    files = {
        "instruction.md": "PLANTED_instruction: see NOTES.md",
        "environment/NOTES.md": "PLANTED_document",
        "environment/Dockerfile": f"{DOCKERFILE}COPY NOTES.md .",
    }
    test = "echo reward: PLANTED_fixture; echo 0 > /logs/verifier/reward.txt"
    write_task(folder / "task", test=test, solve="echo PLANTED_solution", files=files)

    def model(body):
        if results_in(body):
            return {**say("PLANTED_reply"), "reasoning_content": "PLANTED_reasoning"}
        message = "<think>PLANTED_thought</think>PLANTED_progress\n```sh\nPLANTED_code\n```"
        return {**bash("echo PLANTED_command | tee /app/PLANTED_file"), "content": message}

    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLANTED_KEY_NAME", KEY)
        server.model = model
        url = re.search('base_url = "(.*)"', server.table())[1]
        run(folder, EXPERIMENT.format(url=url), top="seed = 918273645")
    gates = [
        Gate(name="shortcut:PLANTED_shortcut", passed=False, detail="PLANTED_solution", scores={"reward": 1})
    ]
    save_check(
        TaskCheck(
            task="task", task_hash=load_task(folder / "task").hash, seed=918273645, passed=False, gates=gates
        )
    )
    return folder


def everything_in(site):
    return b"\n".join(bytes(file.relative_to(site)) + content for file, content in every_byte(site).items())


@pytest.mark.parametrize("evaluated", [False, True])
def test_planted_secrets_never_reach_a_public_site(planted, tmp_path, evaluated):
    task = planted / "task" if evaluated else None
    site = write_report(planted / "out", tmp_path / "public", public=True, task=task).parent
    published = everything_in(site)
    for secret in ("PLANTED", "127.0.0.1", "918273645", str(planted.parent), "Debian", "Linux"):
        assert secret.encode() not in published
    assert not any(page.broken_links for page in pages_of(site))
    words = Page(site / "index.html").words
    assert "What this public version leaves out" in words
    assert "vars.tone=polite" in words
    assert "vars.tone=variant 1" in words
    assert all("fault: truncate" in page.words for page in pages_of(site / "trials"))


@pytest.mark.parametrize(
    ("show", "places"),
    [
        ("contract", {b"instruction", b"document"}),
        (["rollout"], {b"progress"}),
        ("Rollout, contract", {b"instruction", b"document", b"progress"}),
    ],
)
def test_an_author_can_add_the_contract_and_the_progress_messages_and_no_more(
    planted, tmp_path, no_figures, show, places
):
    index = write_report(planted / "out", tmp_path, public=True, task=planted / "task", show=show)
    assert set(re.findall(rb"PLANTED.?([a-z]*)", everything_in(tmp_path))) == places
    words = Page(index).words
    assert ("chose to show the task's instruction" in words) == (b"instruction" in places)
    assert ("each rollout's phases, with the agent's progress" in words) == (b"progress" in places)
    assert sum("PLANTED" in page.text for page in pages_of(tmp_path / "trials")) == (b"progress" in places)
    write_report(planted / "out", tmp_path, public=True, task=planted / "task")
    assert b"PLANTED" not in everything_in(tmp_path)


def test_show_needs_a_known_part_and_a_public_evaluation(planted):
    with pytest.raises(ShaketableError, match="Did you mean 'rollout'"):
        write_report(planted / "out", public=True, task=planted / "task", show="rollouts")
    for options in ({"public": True}, {"task": planted / "task"}):
        with pytest.raises(ShaketableError, match="needs --public and --task"):
            write_report(planted / "out", show="contract", **options)


def test_the_private_site_does_hold_them_all_but_the_key(planted, tmp_path, no_figures):
    private = everything_in(write_report(planted / "out", tmp_path, task=planted / "task").parent)
    assert [place for place in PLACES if f"PLANTED_{place}".encode() not in private] == []
    assert KEY.encode() not in private


def test_public_numbers_are_the_private_ones(planted):
    dataset = outputs.read(planted / "out")
    private = report_of_results(dataset, api.analyze_run(planted / "out"), [])
    names = {"condition": True, "name": True, "baseline": True, "faults": {"eligible_by_tool"}}
    parts = {"conditions": {"__all__": names}, "contrasts": {"__all__": names}}
    one, other = (
        report.summary.model_dump(include=set(parts), exclude=parts)
        for report in (private, public_report(private))
    )
    assert one == other


def test_prompts_and_paths_that_serve_as_names_are_numbered(tmp_path, no_figures):
    rows = ["What is PLANTED?,/home/PLANTED/model.gguf,1,", "b,sk-PLANTED,0,", "b,gpt-5,,PLANTED at /srv"]
    (tmp_path / "scores.csv").write_text("\n".join(["task,condition,score,error", *rows]))
    site = write_report(tmp_path / "scores.csv", tmp_path / "site", public=True).parent
    assert b"PLANTED" not in everything_in(site)
    assert "gpt-5" in Page(site / "index.html").words


def test_a_study_shows_only_its_public_sections_and_none_once_a_name_is_hidden(planted, tmp_path):
    found = [
        Findings("own", "Found.", {"a": "PLANTED"}, [Section("Open", [], public=True), Section("Shut", [])])
    ]
    (tmp_path / "scores.csv").write_text("task,score\na,1\n")
    plain, renamed = (
        public_report(report_of_results(outputs.read(path), api.analyze_run(path), found))
        for path in (tmp_path / "scores.csv", planted / "out")
    )
    assert plain.findings == [Findings("own", "Found.", {}, [Section("Open", [], public=True)])]
    assert "these sections of the own study: Shut" in plain.left_out
    assert not renamed.findings
    assert "the findings of the own study" in renamed.left_out


def test_real_harbor_jobs_are_published_without_their_paths(tmp_path, no_figures):
    jobs = sorted(shared("data/harbor-jobs").glob("*"))
    published = everything_in(write_report(jobs, tmp_path, public=True).parent)
    assert not re.search(rb"/Users/|/home/|/app/|Traceback", published)


def test_private_and_public_files_never_share_a_folder(planted, tmp_path, no_figures):
    out, task = planted / "out", planted / "task"
    with pytest.raises(ShaketableError, match="would be published"):
        write_report(out, out / "report", public=True)
    write_report(out, tmp_path, public=True)
    for inside in (tmp_path, tmp_path / "more"):
        with pytest.raises(ShaketableError, match="is a public site"):
            write_report(out, inside, task=task, bundle=True)
    with pytest.raises(ShaketableError, match="never part of a public site"):
        write_report(out, tmp_path, task=task, public=True, bundle=True)
    assert write_report(out, public=True) == out / "report-public/index.html"


TEMPLATES = [
    file
    for study in STUDIES.values()
    for file in sorted(study.template.glob("*.toml"))
    if study.findings is not Study.findings and "tasks" in read_toml(file)
]


@pytest.mark.parametrize("file", TEMPLATES, ids=lambda file: f"{file.parts[-3]}/{file.name}")
def test_no_template_of_a_study_loses_its_findings_to_a_hidden_name(file, tmp_path):
    (tmp_path / "scores.csv").write_text("task,score\na,1\n")
    dataset = outputs.read(tmp_path / "scores.csv")
    conditions = expand_conditions(validate(ExperimentFile, read_toml(file), file), file)
    arms = [
        replace(dataset.arms[0], id=one.name, name=one.name, levels=one.levels, settings=one.settings)
        for one in (parsed.condition for parsed in conditions)
    ]
    found = [Findings("own", "Found.", {}, [Section("Open", [], public=True)])]
    report = report_of_results(dataset, api.analyze_run(tmp_path / "scores.csv"), found)
    assert (
        public_report(replace(report, dataset=replace(dataset, arms=[*dataset.arms, *arms]))).findings
        == found
    )
