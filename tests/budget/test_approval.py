import json
import os
import pty
import signal
import subprocess

import pytest
from aiohttp import web
from kit import cli
from kit.files import every_byte, read_lines, write_experiment, write_task
from kit.paid import KEY, paid, spend, team
from pytest import approx

from shaketable import ShaketableError, list_budgets, plan_experiment, update_budget

RUN = ("run", "experiment.toml", "--out", "out")


def sittings(folder):
    return [e for e in read_lines(folder / "out/record/run.jsonl") if e["type"] == "run_started"]


def test_with_no_terminal_and_no_yes_nothing_is_called_or_made(tmp_path, provider):
    write_experiment(tmp_path, paid(provider))
    done = cli.shaketable(*RUN, cwd=tmp_path)
    assert (done.returncode, provider.requests, list_budgets()) == (2, [], [])
    assert "at most $1.00" in done.stderr and "--yes" in done.stderr


@pytest.mark.parametrize(("typed", "status"), [(b"Yes\n", 0), (b"\n", 2), (signal.SIGINT, 3)])
def test_the_prompt(tmp_path, provider, typed, status):
    write_experiment(tmp_path, paid(provider))
    ours, theirs = pty.openpty()
    process = subprocess.Popen([*cli.COMMAND, *RUN], cwd=tmp_path, stdin=theirs, stderr=subprocess.PIPE)
    shown = b""
    while b"Go ahead?" not in shown:
        shown += process.stderr.read1() or pytest.fail(shown.decode())
    os.write(ours, typed) if isinstance(typed, bytes) else process.send_signal(typed)
    process.communicate()
    os.close(ours), os.close(theirs)
    assert (process.returncode, bool(provider.requests)) == (status, status == 0)
    if status == 0:
        (sitting,) = sittings(tmp_path)
        assert (sitting["approval"]["by"], sitting["approval"]["plan_hash"]) == (
            "prompt",
            sitting["plan_hash"],
        )


def test_an_approval_stands_until_the_terms_grow(tmp_path, provider):
    provider.trouble = lambda _: web.Response(status=400)
    spend(tmp_path, paid(provider))
    spend(tmp_path, paid(provider), yes=False)
    with pytest.raises(ShaketableError, match="Not approved"):
        spend(tmp_path, paid(provider), top="repeats = 2", yes=False)
    update_budget("team", limit_usd=2)
    with pytest.raises(ShaketableError, match="Not approved"):
        spend(tmp_path, paid(provider), yes=False)
    assert len(provider.requests) == 2


def test_a_finished_run_asks_nothing_and_changes_no_byte(tmp_path, provider):
    spend(tmp_path, paid(provider))
    before = every_byte(tmp_path / "out")
    assert spend(tmp_path, paid(provider, usd=5), yes=False).complete
    assert every_byte(tmp_path / "out") == before


def test_a_task_whose_solution_fails_gets_no_money(tmp_path, provider):
    write_task(tmp_path / "task", solve="echo no such tool; echo 41 > /app/answer")
    write_experiment(tmp_path, paid(provider))
    done = cli.shaketable(*RUN, "--yes", cwd=tmp_path)
    assert (done.returncode, provider.requests) == (1, [])
    assert "doesn't pass here" in done.stderr and "no such tool" in done.stderr
    (tmp_path / "task/solution/solve.sh").unlink()
    assert spend(tmp_path, paid(provider)).conditions[0].passed == 1


def test_new_prices_amend_a_run_but_a_model_that_has_answered_stays(tmp_path, provider):
    provider.trouble = lambda number: web.Response(status=404) if number == 1 else None
    assert spend(tmp_path, paid(provider).replace("test/model", "tset/model")).stopped
    spend(tmp_path, paid(provider))
    with pytest.raises(ShaketableError, match=r'models\.paid\.id: "test/model" -> "other"'):
        spend(tmp_path, paid(provider).replace("test/model", "other"), top="repeats = 2")
    assert spend(tmp_path, paid(provider).replace("mtok = 10", "mtok = 20"), top="repeats = 2").complete
    assert [s["plan"]["models"]["paid"]["prices"]["tiers"][0]["output"] for s in sittings(tmp_path)] == [
        10,
        10,
        20,
    ]


@pytest.mark.parametrize(
    ("terms", "worst"),
    [({}, 1), ({"budget": "run_usd = 0.5"}, 0.5), ({"settings": "trial_usd = 0.1"}, 0.3), ({"usd": 7}, 1)],
)
def test_the_worst_case_is_the_least_of_the_limits(tmp_path, provider, terms, worst):
    update_budget("team", limit_usd=1)
    preview = plan_experiment(write_experiment(tmp_path, paid(provider, **terms), top="repeats = 3"))
    assert (preview.worst_case_usd, preview.expected_usd) == (worst, None)
    assert any("can't raise" in notice for notice in preview.notices) == ("usd" in terms)


def test_a_pilot_gives_the_expected_cost(tmp_path, provider):
    spend(tmp_path, paid(provider), top="repeats = 2")
    write_experiment(tmp_path, paid(provider) + '[factors]\nfaults = ["clean", "mild"]', top="repeats = 50")
    plan = json.loads(cli.shaketable("plan", ".", "--pilot", "out", "--json", cwd=tmp_path).stdout)
    assert plan["expected_usd"] == approx(50 * provider.bill_usd)
    assert plan["worst_case_usd"] == approx(1 - provider.bill_usd)
    assert all(text in " ".join(plan["notices"]) for text in ("lacks 1 of 2", "cut this run short"))
    file = write_experiment(tmp_path, paid(provider).replace("test/model", "other"))
    with pytest.raises(ShaketableError, match="no finished, paid trial of other"):
        plan_experiment(file, pilot=tmp_path / "out")


@pytest.mark.parametrize("model", ["openrouter/test/model", "anthropic/claude-haiku-4-5", "openai/gpt-5"])
def test_a_hosted_model_needs_only_its_key_which_is_written_nowhere(
    tmp_path, provider, shaketable_home, monkeypatch, model
):
    vendor = model.split("/")[0].upper()
    monkeypatch.setenv(f"{vendor}_BASE_URL", provider.url)
    monkeypatch.setenv(f"{vendor}_API_KEY", KEY)
    provider.openrouter, provider.limit_remaining, provider.output_tokens = vendor == "OPENROUTER", 0.5, 50
    provider.commands = ["env; cat /proc/*/environ /proc/*/cmdline; echo 42 > /app/answer"]
    echo = {"error": {"message": f"Incorrect API key provided: {KEY}"}}
    provider.trouble = lambda number: web.json_response(echo, status=401) if number == 3 else None
    write_experiment(
        tmp_path, f'[settings]\nmodel = "{model}"\n[budget]\nname = "team"\nusd = 2', top="repeats = 2"
    )
    done = cli.shaketable(*RUN, "--yes", "--jobs", 1, cwd=tmp_path)
    assert done.returncode == 3 and f"{vendor}_API_KEY" in done.stderr and "1/1" in done.stdout
    assert ("key in OPENROUTER_API_KEY has $0.50 left" in done.stderr) == provider.openrouter
    assert KEY in str(provider.headers[0]) and team().spent_usd > 0
    prices = sittings(tmp_path)[0]["plan"]["models"][model]["prices"]
    assert prices["date"] and ("/v1/models" if provider.openrouter else "genai-prices") in prices["source"]
    ledger = [file.read_bytes() for file in shaketable_home.glob("budgets.sqlite*")]
    seen = [
        *every_byte(tmp_path).values(),
        *ledger,
        f"{done.stdout}{done.stderr}{provider.requests}".encode(),
    ]
    assert not any(KEY[-12:].encode() in content for content in seen)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('[budget]\nname = "team"\nusd = 1', ""), "budget: is needed"),
        (("\nusd = 1\n", "\n"), "budget.usd: is needed"),
        (("\nusd = 1\n", "\nusd = nan\n"), "budget.usd"),
        (("mtok = 10", "mtok = -1"), "output_usd_per_mtok"),
        (("output_usd_per_mtok = 10", ""), "output_usd_per_mtok: is missing"),
        (('model = "paid"', 'model = "openai/gpt-9000"'), "has no price for openai/gpt-9000"),
        (('model = "paid"', 'model = "opnai/gpt-5"'), "Did you mean 'openai/gpt-5'"),
        (("[settings]", "[settings]\ntrial_usd = 0.001"), "trial_usd: allows no call"),
        (("[settings]", "[settings]\nextra_body.max_tokens = 9"), "max_tokens"),
        (("[settings]", '[settings]\nextra_body.service_tier = "priority"'), "could foresee"),
        (
            ("[budget]", "[[conditions]]\n[[conditions]]\ntrial_usd = 1\n[budget]"),
            "every paid condition or in none",
        ),
    ],
)
def test_what_could_not_be_held_to_a_budget_is_refused(tmp_path, provider, change, message):
    with pytest.raises(ShaketableError, match=message):
        plan_experiment(write_experiment(tmp_path, paid(provider).replace(*change)))


def test_the_budget_command(tmp_path, provider):
    assert cli.shaketable("budget", "--json", cwd=tmp_path).stdout.strip() == "[]"
    shown = json.loads(cli.shaketable("budget", "team", "--limit", 3, "--json", cwd=tmp_path).stdout)
    assert [shown[f"{name}_usd"] for name in ("limit", "spent", "held", "remaining")] == [3, 0, 0, 3]
    done = cli.shaketable("budget", "tema", cwd=tmp_path)
    assert done.returncode == 2 and "Did you mean 'team'" in done.stderr
    for bad in (-1, float("nan"), float("inf")):
        with pytest.raises(ShaketableError, match="An amount should be"):
            update_budget("team", limit_usd=bad)
