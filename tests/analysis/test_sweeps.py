"""The level "each" and a profile's `rates`: their levels, their draws and their results."""

import math

import pytest
from kit.manual import ROOT, blocks
from kit.records import write_record

import shaketable
from shaketable import ShaketableError, execution, outputs
from shaketable.faults.catalogue import KINDS
from shaketable.faults.plan import CallPosition, FaultPlan

COMMAND = 'tasks = [{ command = "true" }]\nsettings.model = "scripted/careful"\n'
EACH = f'{COMMAND}factors.faults = ["clean", "each"]\n'
TOOLS = 'tools = { reads = ["get_*"], writes = ["pay"] }\n'
RAMP = f'{COMMAND}factors.faults = ["clean", "ramp"]\nprofiles.ramp.rates = [0.4, 0.025, 0.05, 0.1, 0.2]\n'


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "experiment.toml").write_text(text)
        return tmp_path / "experiment.toml"

    return write


def levels(preview):
    return [condition.condition["faults"] for condition in preview.conditions]


def test_each_aims_the_kinds_that_suit_at_every_name_and_glob(write):
    preview = shaketable.plan_experiment(write(EACH + TOOLS))
    made = set(levels(preview))
    assert {"clean", "get_*:wrong_value", "get_*:error", "pay:duplicate", "pay:error"} <= made
    assert made.isdisjoint({"pay:wrong_value", "get_*:duplicate", "pay:rate_limit", "get_*:stale_file"})
    assert len(preview.contrasts) == len(made) - 1
    assert all(
        any(words in notice for notice in preview.notices) for words in ("a glob is one", "may be repeated")
    )


def test_each_aims_at_a_shell_and_adds_clean(write):
    made = levels(
        shaketable.plan_experiment(
            write('tasks = ["payouts"]\nsettings.model = "scripted/careful"\nfactors.faults = ["each"]')
        )
    )
    assert made[0] == "clean" and "bash:truncate" in made and "bash:wrong_value" not in made


def test_each_takes_a_tasks_own_tools(write, tmp_path):
    task = shaketable.init_study("task", tmp_path / "own").parent / "task.toml"
    task.write_text(task.read_text() + '\n[metadata.shaketable.tools]\nwrites = ["book"]\n')
    text = 'tasks = ["./own", "payouts"]\nsettings.model = "scripted/careful"\nfactors.faults = ["each"]\n'
    preview = shaketable.plan_experiment(write(text))
    assert "book:lost_ack" in levels(preview) and any(
        "different tools" in notice for notice in preview.notices
    )
    assert "book:lost_ack" not in levels(shaketable.plan_experiment(write(text + TOOLS)))


def test_a_users_own_profile_named_each_wins(write):
    assert levels(shaketable.plan_experiment(write(EACH + "profiles.each.rate = 0.1"))) == ["clean", "each"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EACH, "has no tool to aim at"),
        (COMMAND + TOOLS + 'settings.faults = "each"', r"goes under \[factors\]"),
        (EACH.replace('"each"', '"Each"'), "'each'"),
        (RAMP + "profiles.ramp.rate = 0.1", "can't be used together with rates"),
        (RAMP + "profiles.ramp.at_call = 1", "can't be used together with rates"),
        (RAMP + 'profiles."ramp@0.1".rate = 1', "already"),
        (RAMP.replace("0.4", "0.2"), "a rate twice"),
        (RAMP.replace("0.4", "40"), r"profiles\.ramp\.rates"),
    ],
)
def test_mistakes_are_named(write, text, message):
    with pytest.raises(ShaketableError, match=message):
        shaketable.plan_experiment(write(text))


def test_each_rate_is_a_level_with_draws_of_its_own(write):
    plan = execution.load(write(RAMP.replace("0.025", "0"))).plan
    assert list(plan.profiles) == ["clean", "ramp@0.05", "ramp@0.1", "ramp@0.2", "ramp@0.4"]
    low, high = (
        {n for n in range(1000) if faults.fault_at(CallPosition(0, "", n), ["error"], KINDS)}
        for faults in (FaultPlan(plan.profiles[name], 0, "task", 1) for name in ("ramp@0.2", "ramp@0.4"))
    )
    assert [len(low), len(high), len(low & high)] == pytest.approx([200, 400, 80], rel=0.25)


def test_the_grid_names_weak_cells_and_never_credits_a_fault_that_was_not_delivered(write, tmp_path):
    failing = {"pay:duplicate": 20, "pay:error": 5, "get_*:empty": 20}
    meeting = {"clean": 0, "get_*:short_page": 0, "get_*:empty": 0, "get_*:corrupt": 3}

    def result(trial):
        level, repeat = trial.condition.settings.faults, trial.block.repeat
        delivered = int(repeat <= meeting.get(level, 20))
        return {"score": int(repeat > failing.get(level, 0)), "tally": {"faults_delivered": delivered}}

    run = write_record(write(f"repeats = 20\n{EACH}{TOOLS}"), tmp_path / "out", result)
    summary, (found,) = outputs.results_of(run)
    cells = {f"{cell.tool}:{cell.kind}": cell for cell in summary.fault_grids[0].cells}
    assert [name for name, cell in cells.items() if cell.weak] == ["pay:duplicate"]
    assert cells["pay:error"].p_value < 0.05 < cells["pay:error"].p_holm
    assert cells["get_*:short_page"].pass_rate is None and cells["get_*:short_page"].drop is None
    assert (cells["get_*:corrupt"].passed, cells["get_*:corrupt"].scored) == (3, 20)
    assert "duplicate on pay (0/20 passed)" in found.headline
    assert "short_page on get_*" in found.sections[0].parts[1]
    gated = shaketable.gate_results(run, 0.5)
    assert len(gated.contrasts) == len(cells) - 2 and "left out" in gated.notices[0]


def ramp_results(file, chance, repeats=200, delivered=1):
    def result(trial):
        rate = float(trial.condition.settings.faults.partition("@")[2] or 0)
        score = int(trial.block.repeat <= repeats * chance(rate))
        return {"score": score, "tally": {"faults_delivered": delivered}}

    summary, (found,) = outputs.results_of(write_record(file, file.parent / "out", result))
    return summary.breaking_rates[0].fit, found.headline


def test_the_breaking_rate_halves_the_clean_pass_rate(write):
    fit, headline = ramp_results(write(f"repeats = 200\n{RAMP}"), lambda rate: 0.6 * math.exp(-rate / 0.2))
    truth = 0.2 * math.log(2)
    assert (
        fit.value == pytest.approx(truth, rel=0.05) and truth / 1.5 < fit.low < truth < fit.high < truth * 1.5
    )
    assert fit.clean_rate == pytest.approx(0.6, abs=0.01) and "is 0.14 (95% interval: 0.1" in headline


@pytest.mark.parametrize(
    ("chance", "delivered", "words"),
    [
        (lambda rate: 1, 1, "is above 0.4 (95% interval: all above 0.4)"),
        (lambda rate: 0.7 if rate else 1, 1, "is above 0.4"),
        (lambda rate: 1 - 1.1 * rate, 1, "to above 0.4)"),
        (lambda rate: rate == 0, 1, "is below 0.025 (95% interval: all below 0.025)"),
        (lambda rate: 0, 1, "no clean trial passed"),
        (lambda rate: 1, 0, "no fault was delivered"),
    ],
)
def test_no_figure_is_given_beyond_the_data(write, chance, delivered, words):
    fit, headline = ramp_results(write(f"repeats = 20\n{RAMP}"), chance, 20, delivered)
    assert words in headline and (fit is None or fit.value is None)


@pytest.mark.slow
def test_a_public_report_draws_both_figures_for_each_choice_of_the_other_factors(write, tmp_path):
    text = RAMP.replace('"ramp"]', '"ramp", "each"]') + 'tools.writes = "pay"\nfactors.max_turns = [5, 9]'
    run = write_record(
        write(text), tmp_path / "out", lambda _: {"score": 1, "tally": {"faults_delivered": 1}}
    )
    page = shaketable.write_report(run, public=True)
    assert "The breaking rate of ramp, with max_turns=9, is above 0.4" in page.read_text()
    for name in ("each-1", "each-2", "rates-1", "rates-2"):
        assert f"figures/{name}.svg" in page.with_name(f"findings-{name[:-2]}.html").read_text()
    assert "late_commit" in (page.parent / "figures/each-2.svg").read_text()


def test_the_page_shows_the_examples_own_file():
    file = ROOT / "examples/refund-desk/weak-spots.toml"
    assert blocks((ROOT / "docs/guides/weak-spots.md").read_text())[0][2] == file.read_text()
    assert shaketable.plan_experiment(file).trials == 252
