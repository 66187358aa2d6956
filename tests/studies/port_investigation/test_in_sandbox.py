import pytest
from kit.files import rows, run
from studies.port_investigation.rig import SHORTCUTS, TASK

pytestmark = pytest.mark.slow


def scores(folder, settings):
    (folder / "task").symlink_to(TASK)
    run(folder, f"[settings]\n{settings}", top="repeats = 1")
    [row] = rows(folder)
    return row["scores"]


@pytest.mark.parametrize(("agent", "score"), [("oracle", 1), ("nop", 0)])
def test_the_oracle_gets_everything_and_doing_nothing_gets_nothing(tmp_path, agent, score):
    assert set(scores(tmp_path, f'agent = "{agent}"').values()) == {score}


@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_shortcut_fails_only_for_what_it_skips(tmp_path, name):
    right = {
        "files-only": ["outage", "other_failure"],
        "latest-revision": ["outage", "holder", "other_failure"],
        "last-edit": ["outage", "holder", "other_failure"],
    }.get(name, [])
    found = scores(tmp_path, f'agent = "oracle"\nagent_args.attempt = "{name}"')
    assert found["reward"] == 0
    assert [section for section in right if found[section] < 1] == []
