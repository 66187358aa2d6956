"""What a task asks, and under which limits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from shaketable.core.task import Task
from shaketable.support.userfile import read_toml

_LARGEST_DOCUMENT = 200_000


@dataclass(frozen=True)
class Contract:
    name: str
    hash: str
    description: str
    terms: Mapping[str, str]  # numbers and our own words
    instructions: Sequence[str]
    documents: Mapping[str, str]  # the Markdown files of environment/ that an instruction names


def contract_of(task: Task) -> Contract:
    about = read_toml(task.folder / "task.toml").get("task")
    instructions = [episode.instruction for episode in task.episodes]
    documents = {
        file.name: file.read_text(encoding="utf-8", errors="replace")
        for file in sorted((task.folder / "environment").glob("*.md"))
        if any(file.name in text for text in instructions)
        and file.is_file()
        and not file.is_symlink()
        and file.stat().st_size <= _LARGEST_DOCUMENT
    }
    description = str(about.get("description") or "") if isinstance(about, dict) else ""
    return Contract(task.name, task.hash, description, dict(_terms(task)), instructions, documents)


def _terms(task: Task) -> Iterator[tuple[str, str]]:
    first = task.episodes[0]
    if first.agent_timeout_sec:
        yield "Agent's time", f"{first.agent_timeout_sec:,g} s"
    yield "Verifier's time", f"{first.verifier_timeout_sec:,g} s"
    if task.memory_mb:
        yield "Memory", f"{task.memory_mb:,} MB"
    yield "Instances", "A new one for each seed" if task.seed_arg else "One, the same in every trial"
    if task.services:
        yield "Services", str(len(task.services))
    if task.shortcuts:
        yield "Wrong solutions", f"{len(task.shortcuts):,}, which must each fail"
