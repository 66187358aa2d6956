"""Packs a task with its report and evidence into one ZIP file. The same contents give the same bytes."""

import html
import json
import os
import re
import shlex
import shutil
import stat
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from markupsafe import escape
from pydantic import BaseModel, TypeAdapter

from shaketable.analysis.effort import efforts
from shaketable.analysis.results import TrialRow
from shaketable.core.errors import ShaketableError
from shaketable.core.files import write_atomically
from shaketable.record.layout import RunFolder
from shaketable.report.contents import Report
from shaketable.report.evaluation import evaluate
from shaketable.report.folder import is_report
from shaketable.report.forest import condition_labels
from shaketable.report.pages import templates, trial_page
from shaketable.report.site import write_site
from shaketable.tasks.files import IGNORED_NAMES, walk
from shaketable.tasks.loading import load_task
from shaketable.tasks.private_files import PARTS, WhyPrivate, private_files
from shaketable.tasks.task import Task
from shaketable.tasks.variables import looks_secret

_ROWS = TypeAdapter(list[TrialRow])
_REGULAR, _EXECUTABLE = stat.S_IFREG | 0o644, stat.S_IFREG | 0o755
_UNIX = 3  # the ZIP code for the system whose file modes the entries carry
_CHECK_SETTINGS = {"primary_score", "pass_threshold", "grading", "task_args", "allow_env", "base_image"}

_SETTING = re.compile(r"""(?:export\s+)?["']?([^\s"'=]+?)["']?\s*(?:=|:\s|(?<=["']):)\s*(.*)""")
_VALUE = re.compile(r""""([^"]*)"|'([^']*)'|(.*?)(?:\s+#.*)?$""")
_SHORTEST_SECRET, _SHORTEST_UNNAMED_SECRET = 6, 16
_MOST_SECRET_BYTES = 1 << 20  # how much of each file of secrets is read
_REDACTED = b"[redacted]"

_Entry = tuple[str, int, bytes]  # name, file mode and content


@dataclass(frozen=True)
class Omission:
    """A file or folder of the task's that stays out of its bundle."""

    name: str
    why: str
    is_used: bool = False  # whether the trials could read it, so that a reviewer's results may differ


def bundle_name(task_name: str) -> str:
    """Turn a task's name into one that is safe for a file or folder."""
    return re.sub(r"[^\w.-]+", "-", task_name).strip(".-") or "task"


def omissions(task: Task) -> list[Omission]:
    """List what stays out of a task's bundle, or raise an error if the task can't be built without it."""
    private = private_files(task)
    if needed := [f"\n  {file.name}, which {file.kind}" for file in private if file.is_needed]:
        raise ShaketableError(
            f"{task.folder}: no bundle was written, because the task's build needs files that a bundle never"
            f" holds:{''.join(needed)}\nIf the task can do without one, delete it or list it in"
            " .dockerignore. If it is part of the task and holds no real secret, store it as an ordinary"
            " file under another name, and let COPY rename it."
        )
    found = [Omission(file.name, file.kind.value, file.is_used) for file in private]
    results = [Omission(name, "holds a run or a report") for name in _results_in(task.folder)]
    inside = tuple(f"{one.name}/" for one in (*found, *results))
    return sorted(
        (one for one in (*found, *results) if not one.name.startswith(inside)), key=lambda o: o.name
    )


def write_bundle(report: Report, task: Task, out: Path) -> Path:
    """Write the bundle into the folder `out`, and return its path. It includes the task's solution."""
    assert not report.public, "a bundle holds the answers"
    top, left_out = bundle_name(task.name), omissions(task)
    with TemporaryDirectory() as scratch:
        copy = _copy_task(task, Path(scratch, "task", top), left_out)
        # The site is written again here, so that no stray file in `out` ends up in the bundle.
        site, archive = write_site(report, Path(scratch, "report")).parent, Path(scratch, "bundle.zip")
        evidence = chain(_generated(report, top, left_out, copy), _files(site, "report"))
        entries = chain(_redacted(evidence, _secrets_of(task)), _files(copy.folder, f"task/{top}"))
        with zipfile.ZipFile(archive, "w") as target:
            for name, mode, content in entries:
                info = zipfile.ZipInfo(f"{top}/{name}")  # dated 1980 by default, whenever it is written
                info.create_system, info.external_attr = _UNIX, mode << 16
                target.writestr(info, content, zipfile.ZIP_DEFLATED)
        write_atomically(out / f"{top}.zip", archive.read_bytes())
    return out / f"{top}.zip"


def _results_in(folder: Path) -> Iterator[str]:
    """Yield the runs and reports that were written inside a task's folder. They may quote any file."""
    for top in folder.iterdir():
        if top.name not in PARTS and top.is_dir() and not top.is_symlink():
            for inner, folders, _ in os.walk(top):
                if os.path.isfile(RunFolder(Path(inner)).log) or is_report(Path(inner)):
                    folders.clear()
                    yield Path(inner).relative_to(folder).as_posix()


def _copy_task(task: Task, target: Path, left_out: Sequence[Omission]) -> Task:
    """Copy a task as its reviewer will have it, and load the copy to be sure that it can be used."""
    omitted = {task.folder / one.name for one in left_out}

    def skipped(folder: str | Path, names: list[str]) -> set[str]:
        paths = (Path(folder, name) for name in names)
        return {
            path.name
            for path in paths
            if path.name in IGNORED_NAMES
            or path in omitted
            or not (path.is_symlink() or path.is_file() or path.is_dir())
        }

    target.mkdir(parents=True)
    names = os.listdir(task.folder)
    for name in set(names) - skipped(task.folder, names):
        source, is_part = task.folder / name, name in PARTS and (task.folder / name).exists()
        if source.is_dir() and (is_part or not source.is_symlink()):
            shutil.copytree(source, target / name, symlinks=True, ignore=skipped)
        else:
            shutil.copy(source, target / name, follow_symlinks=is_part)
    try:
        return load_task(target)
    except ShaketableError as error:
        problem = str(error).replace(f"{target}/", "")
        raise ShaketableError(
            f"{task.folder}: no bundle was written, because the task can't be loaded without"
            f" {', '.join(one.name for one in left_out)}: {problem}"
        ) from None


def _files(folder: Path, under: str) -> Iterator[_Entry]:
    for path in walk(folder):
        relative, mode = path.relative_to(folder), path.lstat().st_mode
        name = f"{under}/{relative.as_posix()}".encode(errors="replace").decode()
        if stat.S_ISLNK(mode):
            yield name, stat.S_IFLNK | 0o777, os.fsencode(os.readlink(path))
        elif stat.S_ISDIR(mode):
            yield f"{name}/", stat.S_IFDIR | 0o755, b""
        else:
            yield name, _EXECUTABLE if mode & stat.S_IXUSR else _REGULAR, path.read_bytes()


def _secrets_of(task: Task) -> set[str]:
    """Return the texts in a task's files of secrets that the evidence must not repeat."""
    secrets: set[str] = set()
    for top in (task.folder / file.name for file in private_files(task) if file.kind is WhyPrivate.SECRET):
        for path in walk(top) if top.is_dir() and not top.is_symlink() else [top]:
            if path.is_file() and os.access(path, os.R_OK):
                with open(path, encoding="utf-8-sig", errors="replace") as file:
                    lines = file.read(_MOST_SECRET_BYTES).splitlines()
                secrets.update(secret for line in lines for secret in _secrets_in(line.strip()))
    return secrets


def _secrets_in(line: str) -> Iterator[str]:
    """Yield the parts of one line that may be secret.

    A short value with an ordinary name, as in `MODE=test`, counts only together with its name. Otherwise
    every "test" in the evidence would be redacted.
    """
    if (setting := _SETTING.fullmatch(line)) and (quoted := _VALUE.match(setting[2])):
        name, value = setting[1], quoted[1] or quoted[2] or quoted[3] or ""
        shortest = _SHORTEST_SECRET if looks_secret(name, value) else _SHORTEST_UNNAMED_SECRET
        if len(value) >= shortest and not value.replace(".", "").isdigit():
            yield value
        elif value and "=" in line and len(line) >= _SHORTEST_SECRET:
            yield from (line, f"{name}={value}")
    if not line.startswith(("#", '"')):
        yield from (word for word in line.split() if len(word) >= _SHORTEST_UNNAMED_SECRET)
        yield from re.findall(rf"\bpassword\s+(\S{{{_SHORTEST_SECRET},}})", line)  # as in .netrc


def _redacted(entries: Iterable[_Entry], secrets: set[str]) -> Iterator[_Entry]:
    """Replace each secret in the entries' text, whether it is written plainly, as JSON or as HTML."""
    forms = {
        form.encode()
        for secret in secrets
        for form in (
            secret,
            str(escape(secret)),
            *(html.escape(secret, quote=quote) for quote in (True, False)),
            *(json.dumps(secret, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False)),
        )
    }
    longest_first = sorted(forms, key=lambda form: (-len(form), form))
    for name, mode, content in entries:
        for form in () if name.endswith((".png", ".css", "/site.js")) else longest_first:
            content = content.replace(form, _REDACTED)
        yield name, mode, content


def _generated(report: Report, top: str, left_out: Sequence[Omission], copy: Task) -> Iterator[_Entry]:
    """Yield the files that are made for the bundle: two Markdown summaries, and the evidence as JSON."""
    dataset, summary, evaluation = report.dataset, report.summary, evaluate(report)
    values = {"report": report, "evaluation": evaluation, "efforts": efforts(dataset), "top": top}
    values |= {"left_out": left_out, "copy_hash": copy.hash, "names": condition_labels(summary)}
    values["check_flags"] = _check_flags(report)
    for name in ("README.md", "RUN_REPORT.md"):
        yield name, _REGULAR, templates().get_template(name).render(values).encode()
    yield "evidence/summary.json", _REGULAR, _json(summary)
    yield "evidence/trials.json", _REGULAR, _ROWS.dump_json(dataset.rows, indent=2)
    if evaluation.check:
        yield "evidence/gates.json", _REGULAR, _json(evaluation.check)
    for index, source in enumerate(dataset.sources, start=1):
        if source.record:
            # The sets tell of other tasks and of this machine's folders, and are no part of the plan's hash.
            plan = source.record.plan.model_copy(update={"task_sets": []})
            yield f"evidence/plan-{index}.json", _REGULAR, _json(plan)
    for row in dataset.rows:
        if events := [event.model_dump(mode="json") for event in dataset.transcript(row)]:
            page = Path(trial_page(row.trial, row.attempt, dataset.by_id[row.condition_id].source))
            content = {"trial": row.trial, "attempt": row.attempt, "events": events}
            yield f"evidence/trials/{page.stem}.json", _REGULAR, json.dumps(content, indent=1).encode()


def _check_flags(report: Report) -> str:
    """Return the options with which `check` builds and grades the task as the first condition did."""
    settings = next((arm.settings for arm in report.dataset.arms if arm.settings), None)
    chosen = settings.model_dump(include=_CHECK_SETTINGS, exclude_defaults=True) if settings else {}
    chosen |= {f"task_args.{name}": value for name, value in chosen.pop("task_args", {}).items()}
    return "".join(f" --set {shlex.quote(f'{name}={json.dumps(value)}')}" for name, value in chosen.items())


def _json(model: BaseModel) -> bytes:
    return model.model_dump_json(indent=2).encode()
