"""The sums on the page "Two studies on $200", worked out again from the templates."""

import re
import tomllib

import pytest
from kit.manual import ROOT
from kit.records import write_record

import shaketable
from shaketable import execution

PAGE = (ROOT / "docs/guides/two-studies.md").read_text()
ROWS = [
    [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in PAGE.splitlines() if line[:2] == "| "
]


def number(cell):
    return float(cell.lstrip("$").replace(",", ""))


STEPS = {row[0]: list(map(number, row[2:])) for row in ROWS if row[0].endswith(".toml")}
ASSUMED = {row[0]: number(row[1]) for row in ROWS if row[0].startswith(("Dollars", "Input", "Output"))}
PRICES = [ASSUMED[f"Dollars per million {kind} tokens"] for kind in ("input", "output")]


@pytest.fixture
def studies(tmp_path):
    """Both templates, with a model at the page's prices. It is never called."""
    table = '\n[models.priced]\nbase_url = "http://127.0.0.1:1/v1"\nid = "m"\n'
    table += f"input_usd_per_mtok = {PRICES[0]}\noutput_usd_per_mtok = {PRICES[1]}\n"
    for study in ("threshold", "crowd"):
        shaketable.init_study(study, tmp_path / study)
    for file in map(tmp_path.joinpath, STEPS):
        file.write_text(re.sub(r"(?m)^model = .*", 'model = "priced"', file.read_text()) + table)
    return tmp_path


def assumed_use(settings):
    """The tokens and dollars of one trial."""
    whose = "a threshold trial" if settings.agent == "chat" else "an agent in a crowd"
    tokens = [ASSUMED[f"{kind} tokens of {whose}"] for kind in ("Input", "Output")]
    share = settings.allowance.share(0, settings.team_size).tokens or sum(tokens)
    agents = settings.team_size * min(1, share / sum(tokens))
    return agents * sum(tokens), agents * (tokens[0] * PRICES[0] + tokens[1] * PRICES[1]) / 1e6


def test_the_pages_sums_are_those_of_the_templates(studies):
    largest = 0
    for step, (trials, agents, expected, cap) in STEPS.items():
        plan = execution.load(studies / step).plan
        each = [condition.settings for condition in plan.conditions] * (len(plan.tasks) * plan.repeats)
        assert (trials, agents) == (len(each), sum(settings.team_size for settings in each)), step
        assert expected == pytest.approx(sum(assumed_use(settings)[1] for settings in each), abs=0.005), step
        preview = shaketable.plan_experiment(studies / step)
        assert (preview.budget, preview.worst_case_usd) == ("threshold-and-crowd", cap)
        assert expected < cap
        largest = max(largest, plan.largest_team)
    (total,) = (list(map(number, row[2:])) for row in ROWS if row[0] == "Total")
    assert total == pytest.approx([sum(column) for column in zip(*STEPS.values(), strict=True)])
    assert total[-1] <= 200 and largest == 1000


def test_no_other_template_draws_on_the_budget(studies):
    files = {
        str(file.relative_to(studies)): tomllib.loads(file.read_text()) for file in studies.glob("*/*.toml")
    }
    limits = {name: written["budget"]["usd"] for name, written in files.items() if "budget" in written}
    assert limits == dict.fromkeys(STEPS, 200)


@pytest.mark.parametrize("step", ["crowd/confirmation.toml", "crowd/sweep.toml"])
def test_a_pilot_that_spends_as_assumed_quotes_the_same_cost(studies, step):
    def result(trial):
        tokens, usd = assumed_use(trial.condition.settings)
        return {
            "score": 1,
            "scores": {"reward": 1},
            "tally": {"cost_usd": usd, "input_tokens": round(tokens)},
        }

    pilot = write_record(studies / "crowd/pilot.toml", studies / "pilot", result)
    quoted = shaketable.plan_experiment(studies / step, pilot=pilot).expected_usd
    assert quoted == pytest.approx(STEPS[step][2], rel=0.06)
