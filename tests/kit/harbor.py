"""Write Harbor jobs, with only the fields that we read."""

import json


def write_json(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))


def failure(kind):
    return {"exception_type": kind, "exception_message": "it broke"}


def reply(tokens, **more):
    metrics = {"prompt_tokens": tokens, "completion_tokens": 10, "cost_usd": tokens / 1000}
    return {"source": "agent", "message": "Looking.", "metrics": metrics} | more


def write_trial(job, name, reward=1, *, model="m", options=None, steps=None, **more):
    """`name` is TASK__SUFFIX. `reward` is a number, a table of them, or None."""
    task = name.split("__")[0]
    config = {
        "task": {"path": f"tasks/{task}"},
        "agent": {"name": "a", "model_name": model, "kwargs": options},
    }
    rewards = reward if isinstance(reward, dict) else {"reward": reward}
    result = {
        "id": name,
        "task_name": task,
        "config": config,
        "agent_result": {"n_input_tokens": 100, "n_output_tokens": 10, "cost_usd": 0.1},
        "verifier_result": None if reward is None else {"rewards": rewards},
    }
    write_json(job / name / "config.json", config)
    write_json(job / name / "result.json", result | more)
    if steps is not None:
        write_json(
            job / name / "agent/trajectory.json", {"steps": [{"source": "user", "message": "Go."}, *steps]}
        )
    return job / name


def write_summary(job, trials, mean=None, **more):
    evals = {} if mean is None else {"a__m__adhoc": {"metrics": [{"mean": mean}]}}
    write_json(job / "result.json", {"n_total_trials": trials, "stats": {"evals": evals}} | more)
