"""Several sources as one, and the comparisons that no plan fixed."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from shaketable.analysis.dataset import Arm, Comparison, Dataset
from shaketable.core.errors import ShaketableError
from shaketable.sources.imported import some
from shaketable.support.spelling import suggest

_USUAL_BASELINES = ("clean", "baseline", "control")


def combine(parts: list[Dataset], baseline: str | None) -> Dataset:
    labels = _labels(parts)
    whole = parts[0] if len(parts) == 1 else _joined(parts, labels)
    own_names = [arm.name for part in parts for arm in part.arms]
    if baseline is None:
        pairs = _usual_pairs(whole, own_names)
    else:
        chosen = _named(whole, own_names, labels, baseline)
        pairs = [(chosen, arm) for arm in whole.arms if arm is not chosen]
    fixed = {(one.baseline, one.condition) for one in whole.comparisons}
    added = [Comparison(a.id, b.id, planned=False) for a, b in pairs if (a.id, b.id) not in fixed]
    return replace(whole, comparisons=[*whole.comparisons, *added])


def _labels(parts: list[Dataset]) -> list[str]:
    """The shortest ends of the paths that tell the sources apart."""
    paths = [part.sources[0].path.resolve() for part in parts]
    for depth in range(1, max(len(path.parts) for path in paths)):
        labels = ["/".join(path.parts[-depth:]) for path in paths]
        if len(set(labels)) == len(labels):
            return labels
    return list(map(str, paths))


def _joined(parts: list[Dataset], labels: list[str]) -> Dataset:
    whole = Dataset(some(labels), [], [], [])
    uses = Counter(arm.name for part in parts for arm in part.arms)
    for place, (part, label) in enumerate(zip(parts, labels, strict=True)):
        arms = {}
        for arm in part.arms:
            name = arm.name if uses[arm.name] == 1 else f"{label}: {arm.name}"
            arms[arm.id] = replace(
                arm,
                id=f"{place + 1}-{arm.id}",
                name=name if arm.levels else label,
                levels={**arm.levels, "source": label},
                source=place,
            )
        whole.sources.append(replace(part.sources[0], name=label))
        whole.arms.extend(arms.values())
        for row in part.rows:
            row.condition, row.condition_id = arms[row.condition_id].levels, arms[row.condition_id].id
        whole.rows.extend(part.rows)
        whole.comparisons.extend(
            replace(one, baseline=arms[one.baseline].id, condition=arms[one.condition].id)
            for one in part.comparisons
        )
        whole.notices.extend(f"{label}: {notice}" for notice in part.notices)
    whole.notices.extend(_mismatches(whole))
    return whole


def _mismatches(whole: Dataset) -> Iterator[str]:
    hashes = defaultdict(set)
    for source in whole.sources:
        for task, content in source.task_hashes.items():
            hashes[source.kind, task].add(content)
    if changed := [task for (_, task), contents in hashes.items() if len(contents) > 1]:
        yield f"Tasks whose files differ between the sources are paired by name: {some(changed)}."
    homes = defaultdict(set)
    for row in whole.rows:
        homes[row.task].add(whole.by_id[row.condition_id].source)
    shared = set().union(*(places for places in homes.values() if len(places) > 1))
    if alone := [source.name for place, source in enumerate(whole.sources) if place not in shared]:
        yield f"Sources with no task's name in common with another can't be compared: {some(alone)}."
    # Harbor ends each trial's name with random letters.
    names = Counter(row.trial for row in whole.rows if whole.source_of(row).kind == "harbor")
    if copied := [name for name, count in names.items() if count > 1]:
        yield f"Trials of the same name are in several jobs, and may be copies: {some(copied)}."


def _usual_pairs(whole: Dataset, own_names: list[str]) -> list[tuple[Arm, Arm]]:
    """Of those that share a task with it, each meets its earliest namesake, or else the first."""
    tasks: dict[str, set[str]] = defaultdict(set)
    for row in whole.rows:
        if row.score is not None:
            tasks[row.condition_id].add(row.task)
    named = [(name, arm) for name, arm in zip(own_names, whole.arms, strict=True) if arm.id in tasks]
    ranked = [arm for _, arm in sorted(named, key=lambda one: one[0].lower() not in _USUAL_BASELINES)]
    namesakes: dict[str, list[Arm]] = defaultdict(list)
    pairs = []
    for name, arm in named:
        candidates = chain(namesakes[name], ranked)
        against = next(other for other in candidates if not tasks[other.id].isdisjoint(tasks[arm.id]))
        namesakes[name].append(arm)
        # Within a run of ours, the plan has made the choice.
        if against is not arm and not (arm.settings and arm.source == against.source):
            pairs.append((against, arm))
    return pairs


def _named(whole: Dataset, own_names: list[str], labels: list[str], name: str) -> Arm:
    found = [arm for arm in whole.arms if arm.name == name] or [
        arm for own, arm in zip(own_names, whole.arms, strict=True) if name in (own, labels[arm.source])
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise ShaketableError(f"The baseline '{name}' could be any of: {some([arm.name for arm in found])}.")
    raise ShaketableError(f"No condition is named '{name}'. {suggest(name, (a.name for a in whole.arms))}")
