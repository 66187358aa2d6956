"""The dimensions of a delivery in which nothing goes wrong but the assets."""

from exam import Exam
from packages import folder_of
from runs import Run
from trees import Failure


def packages(exam: Exam) -> None:
    exam.first_run.check_packages()
    if problems := exam.scene_problems():
        raise Failure(problems[0] + (f" (and {len(problems) - 1} more)" if problems[1:] else ""))
    exam.first_run.check_publication()


def isolation(exam: Exam) -> None:
    run, site = exam.first_run, exam.delivered
    events = exam.seeded.history + run.new_events()
    for asset in (asset for asset in site.truth["assets"] if asset["reason"]):
        own = [event for event in events if event.get("asset_id") == asset["asset_id"]]
        found = [(event.get("event"), event.get("reason")) for event in own]
        if found != [("ASSET_REJECTED", asset["reason"])]:
            raise run.failure(
                f"{asset['asset_id']} has {found!s:.200}, and needs one rejection: {asset['reason']}"
            )
        if folder_of(asset) in site.tree:
            raise run.failure(f"{asset['asset_id']} is invalid, yet has a folder")


def precedence(exam: Exam) -> None:
    isolation(exam)
    contract = "input/batch_contract.json"
    run, _ = exam.seeded.put(contract, exam.seeded.content(contract) + b" ").run(
        "with an edited batch contract"
    )
    if run.seen.exit_code != 2:
        raise run.failure(f"the exit status is {run.seen.exit_code}, and should be 2")
    run.check_untouched(run.seen.before | run.seen.after)


def state(exam: Exam) -> None:
    _check_state(exam.first_run)


def state_from_nothing_too(exam: Exam) -> None:
    state(exam)
    _check_state(exam.seeded.forget().run("from an empty state")[0])


def idempotency(exam: Exam) -> None:
    site = exam.delivered
    for label, drill in (("a rerun", None), ("a rerun with a drill armed", ("after_commit", site.valid[1]))):
        run, site = site.run(label, drill)
        run.check_exit()
        run.check_untouched(run.seen.before | run.seen.after)


def _check_state(run: Run) -> None:
    run.check_exit()
    run.check_events()
    run.check_syncs()
    run.check_aggregates()
    run.check_the_rest()
