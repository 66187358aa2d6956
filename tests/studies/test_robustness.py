import pytest

from shaketable import check_task, init_study, plan_experiment


def test_the_copied_experiments_are_ready_for_a_real_model(tmp_path):
    folder = init_study("robustness", tmp_path).parent
    plans = [plan_experiment(folder / f"{name}.toml") for name in ("smoke", "pilot", "faults")]
    assert [(plan.trials, plan.worst_case_usd, plan.scripted) for plan in plans] == [
        (1, 5, False),
        (15, 75, False),
        (90, 200, False),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["ledger", "shipments", "port-investigation"])
def test_each_task_passes_its_gates(task):
    check = check_task(task)
    assert check.passed, check.gates
    passed = {gate.name for gate in check.gates if gate.passed}
    assert {"oracle", "oracle_again", "nop", "shortcut:docs-only", "same_instance", "no_leak"} <= passed
