"""Experiments on a model that has a price."""

import shaketable
from kit.files import write_experiment

# With 1,000 output tokens at $10 for a million, a call costs about $0.0107 and holds about $0.0117.
CALL_USD = 0.0107
KEY = "sk-test-Zq7/81hTTbn4492xk"


def paid(provider, *, usd=1, settings="", model="", budget="", api="openai-chat"):
    return f"""
[settings]
model = "paid"
max_output_tokens = 1000
{settings}
[budget]
name = "team"
usd = {usd}
{budget}
[models.paid]
api = "{api}"
base_url = "{provider.url}"
id = "test/model"
input_usd_per_mtok = 1
output_usd_per_mtok = 10
{model}
"""


def spend(folder, text, *, top="", jobs=None, yes=True):
    file = write_experiment(folder, text, top=top)
    return shaketable.run_experiment(file, folder / "out", jobs=jobs, yes=yes)


def team():
    (budget,) = shaketable.list_budgets()
    return budget
