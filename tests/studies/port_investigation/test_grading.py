import json
import os

import pytest


@pytest.fixture
def root(task, site, tmp_path):
    task.instance.install({task.grade.DIGESTS: site.files[task.grade.DIGESTS]}, tmp_path)
    (tmp_path / "app").mkdir()
    return tmp_path.resolve()


def graded(task, root, finding):
    (root / task.grade.FINDING).write_text(json.dumps(finding))
    return task.grade.grade(root)


def test_the_truth_scores_one_however_it_is_spelt(task, root, finding):
    finding["notes"] = "ignored"
    finding["outage"]["port"] = str(finding["outage"]["port"])
    finding["outage"]["host"] = finding["outage"]["host"].upper()
    finding["holder"]["held_from"] = finding["holder"]["held_from"].replace("Z", "+00:00")
    finding["holder"]["held_until"] = finding["holder"]["held_until"].replace("T", " ").removesuffix("Z")
    rewards, reasons = graded(task, root, finding)
    assert (set(rewards.values()), reasons) == ({1}, [])


@pytest.mark.parametrize(
    "junk", ["2026-01-01T00:00:00Z", "0001-01-01T00:00+23:00", "\ud800", 7, True, None, [1]]
)
def test_each_field_counts(task, site, root, finding, junk):
    for name in site.truth:
        section, field = name.split(".")
        rewards, [reason] = graded(task, root, finding | {section: finding[section] | {field: junk}})
        assert reason.startswith(name)
        assert rewards["reward"] == 0 < rewards[section] < 1


@pytest.mark.parametrize(
    "plant",
    [
        lambda path: None,
        lambda path: path.mkdir(),
        os.mkfifo,
        lambda path: path.symlink_to(path),
        lambda path: path.write_bytes(b"\xff\xfe\x00"),
        lambda path: path.write_text("[]"),
        lambda path: path.write_text('{"outage": 3, "salt": []}'),
        lambda path: path.write_text("[" * 100_000),
        lambda path: path.write_text("{}" + " " * (1 << 20)),
    ],
)
@pytest.mark.parametrize("file", ["FINDING", "DIGESTS"])
def test_garbage_scores_zero_with_a_reason(task, root, finding, file, plant):
    graded(task, root, finding)
    path = root / getattr(task.grade, file)
    path.unlink()
    plant(path)
    rewards, reasons = task.grade.grade(root)
    assert set(rewards.values()) == {0}
    assert reasons


def test_one_fields_digest_does_not_stand_for_another(task, root, finding):
    file = root / task.grade.DIGESTS
    digests = json.loads(file.read_text())
    file.write_text(json.dumps(digests | {"holder.service": digests["outage.service"]}))
    finding["holder"]["service"] = finding["outage"]["service"]
    assert graded(task, root, finding)[1] == ["holder.service is wrong"]
