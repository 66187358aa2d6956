"""`claims` and `cashbook`. The scripted members are given their answers here, and never by the sandbox."""

import json
import re
import runpy

import pytest
from kit.files import every_byte, rows
from kit.server import results_in, say
from studies.crowd.test_tasks import Instance

import shaketable
from shaketable import execution
from shaketable.studies.crowd.scripted import TASKS

BOTH = pytest.mark.parametrize("name", ["claims", "cashbook"])
SERVER = runpy.run_path(str(TASKS / "claims/environment/office.py"))


def items_of(name, seed, count=60):
    return runpy.run_path(str(TASKS / name / "environment/generate.py"))["draw_items"](str(seed), count)


def office_of(name, folder):
    made = Instance(name, folder)
    return made, SERVER["Office"](folder), [answer for _, answer in items_of(name, 1, 6)]


def test_both_tasks_have_the_same_server():
    assert len({file.read_bytes() for file in TASKS.glob("*/environment/office.py")}) == 1


@BOTH
def test_the_oracle_solves_an_instance_whose_files_hold_only_the_items(name, tmp_path):
    made = Instance(name, tmp_path)
    written = {path.name: content for path, content in every_byte(tmp_path).items() if content}
    assert written.keys() == {"items.json", "receipt"}
    assert json.loads(written["items.json"])["items"] == [text for text, _ in items_of(name, 1, 6)]
    assert (made.reward(), made.solve().reward()) == (0, 1)
    assert items_of(name, 1) != items_of(name, 2)


def test_each_claim_counts_by_itself_and_can_be_answered_again(tmp_path):
    made, office, answers = office_of("claims", tmp_path)
    for number, answer in ((5, 1), (5, answers[4]), (2, answers[1]), (3, answers[2] + 1)):
        office.call("record_answer", {"number": number, "answer": answer})
    office.call("read_item", {"number": 1})
    assert made.reward() == 2 / 6
    assert office.list_items().startswith("Answered: 2 3 5\nRead, with no answer: 1\nNot read: 4 6\n")


def test_pages_open_in_turn_and_a_wrong_answer_forfeits_the_rest(tmp_path):
    made, office, answers = office_of("cashbook", tmp_path)
    for tool, more in (("read_item", {}), ("record_answer", {"answer": 1})):
        with pytest.raises(SERVER["Refused"], match="opens when item 1"):
            office.call(tool, {"number": 2, **more})
    for number, answer in enumerate([answers[0], answers[1] + 1, answers[2]], 1):
        office.record_answer(number, answer)
    with pytest.raises(SERVER["Refused"], match="final"):
        office.record_answer(2, answers[1])
    assert office.read_item(4).startswith(f"Brought forward from item 3: {answers[2]}\n")
    assert made.reward() == 1 / 6


@pytest.mark.parametrize(
    "arguments", [{}, {"number": [1, 2]}, {"number": 0}, {"number": 7}, {"number": 1, "x": 1}]
)
def test_a_call_gets_one_item_or_an_error(tmp_path, arguments):
    _, office, _ = office_of("claims", tmp_path)
    reply = SERVER["respond"](office, "tools/call", {"name": "read_item", "arguments": arguments})
    assert reply["result"]["isError"]


def member(answers, share, can_wait):
    """Takes a place on the notepad, and then reads and answers the `share` items that go with that place."""

    def model(body):
        results = results_in(body)
        if not results:
            return call(0, "add_note", text=f"I take the next {share} items.")
        step = len(results) - 1
        number = (int(re.search(r"note (\d+)", results[0])[1]) - 1) * share + step // 2 + 1
        if step == 2 * share:
            return say("My share is done.")
        if step % 2 == 0:
            return call(step + 1, "read_item", number=number, **({"wait_sec": 100} if can_wait else {}))
        (answer,) = (answer for text, answer in answers if text in results[-1])  # it must have read the item
        return call(step + 1, "record_answer", number=number, answer=answer)

    return model


def call(turn, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"id": f"call_{turn}", "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


@BOTH
@pytest.mark.slow
def test_ten_who_divide_the_work_finish_and_one_who_never_errs_gets_a_third(name, tmp_path, server, no_pages):
    file, scores = tmp_path / "experiment.toml", {}
    for size in (1, 10):
        settings = f'model = "local"\nteam_size = {size}\nallowance.tool_calls = 40\nmax_turns = 50'
        file.write_text(f'tasks = ["{name}"]\n[settings]\n{settings}\n{server.table()}')
        seed = execution.load(file).plan.block(name, 1).seed
        server.model = member(items_of(name, seed), 60 // size, can_wait=name == "cashbook")
        shaketable.run_experiment(file, tmp_path / str(size) / "out")
        (row,) = rows(tmp_path / str(size))
        scores[size] = row["score"]
    assert scores == {1: 19 / 60, 10: 1}
    assert "bash" not in [tool["function"]["name"] for tool in server.requests[0]["tools"]]
