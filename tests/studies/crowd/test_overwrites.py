"""From an overwrite in the timeline to both agents' commands, and the file before and after."""

import json
import shutil

import pytest
from kit.overwrite import FIRST, SECOND, run_an_overwrite

from shaketable import outputs
from shaketable.analysis.findings import Excerpts
from shaketable.sandbox.audit.supervisor.overwrites import Overwrites


@pytest.fixture(scope="module")
def overwritten(tmp_path_factory):
    return run_an_overwrite(tmp_path_factory.mktemp("overwritten"))


def excerpts_of(run):
    (found,) = outputs.results_of(run)[1]
    return [part for section in found.sections for part in section.parts if isinstance(part, Excerpts)]


@pytest.mark.slow
def test_an_overwrite_leads_to_both_commands_and_both_versions(overwritten):
    (one,) = excerpts_of(overwritten)
    assert "overwrote agent" in one.title
    assert [[side.text for side in pair] for pair in one.pairs] == [[FIRST, SECOND], ["<b>41\n", "42\n"]]


@pytest.mark.slow
def test_a_run_that_kept_no_text_has_the_commands_and_says_what_it_lacks(overwritten, tmp_path):
    shutil.copytree(overwritten / "record", tmp_path / "record")
    for file in (tmp_path / "record/audits").iterdir():
        header, *lines = file.read_text().splitlines()
        kept = ({k: v for k, v in json.loads(line).items() if not k.endswith("_text")} for line in lines)
        file.write_text("\n".join([header, *map(json.dumps, kept), ""]))
    commands, versions = excerpts_of(tmp_path)[0].pairs
    assert [side.text for side in commands] == [FIRST, SECOND]
    assert all(not side.text and "release 1 stored hold no text" in side.note for side in versions)


def change(overwrites, agent, before, after, data=b"text", op="replace"):
    overwrites.remember(after, data)
    overwrites.annotate(
        agent, entry := {"op": op, "path": "/a", "before": before, "after": after, "until": 1}
    )
    return entry.get("before_text"), entry.get("after_text")


def test_text_is_kept_only_where_a_peers_work_is_discarded():
    overwrites = Overwrites()
    assert change(overwrites, 0, None, "a") == change(overwrites, 0, "a", "b") == (None, None)
    overwrites.annotate(1, {"op": "read", "path": "/a"})
    assert change(overwrites, 1, "b", "c", b"x" * 5000) == (None, None)
    before, after = change(overwrites, 2, "c", "d", b"\0\1")
    assert (before, after) == ("x" * 4096 + "\n[and 904 more bytes]", "[2 bytes that are not text]")
    overwrites.annotate(3, {"op": "read", "path": "/a"})
    assert change(overwrites, 3, "d", None, b"", "delete") == (after, None)


def test_what_is_kept_is_bounded_however_large_the_team():
    overwrites = Overwrites()
    kept = [change(overwrites, agent, agent - 1, agent)[0] for agent in range(10_000)]
    assert kept == [None, *["text"] * 200, *[None] * 9799]
    overwrites = Overwrites()
    change(overwrites, 0, None, "oldest")
    for number in range(5000):
        overwrites.remember(str(number), b"x" * 4096)
    assert change(overwrites, 1, "oldest", "new") == (None, None)
