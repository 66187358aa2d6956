"""What a task's image is made from, and whether that takes Docker."""

import re
from dataclasses import replace
from pathlib import Path

from shaketable.core.errors import ShaketableError
from shaketable.core.hashing import digest
from shaketable.core.task import CopyStep, Recipe, Task
from shaketable.support.userfile import read_text
from shaketable.tasks.context import IGNORE_FILES, Context
from shaketable.tasks.dockerfile import recipe_for
from shaketable.tasks.files import content_hash
from shaketable.tasks.instructions import NeedsDocker, read_instructions


def with_image(task: Task) -> Task:
    """Fill in the image's hash and ARGs, and add to the reasons for Docker and the notices."""
    dockerfile, needs = task.context / "Dockerfile", list(task.needs_docker)
    if task.compose_file and not task.services:  # they say the same as the Compose file, in our terms
        needs.append(f"{task.context.name}/{task.compose_file.name}")
    if task.is_prebuilt:
        needs.append(f"the docker_image {task.docker_image}")
    elif not (task.compose_file and not dockerfile.exists()):
        try:
            recipe = recipe_for(task, seed=0)
            for service in task.services:
                recipe_for(task, seed=0, service=service)
        except NeedsDocker as beyond:
            needs.append(str(beyond).removeprefix(f"{task.folder}/").removesuffix("."))
        else:
            if not needs:
                idle = f"{', '.join(recipe.skipped)} in the Dockerfile has no effect"
                return replace(
                    task,
                    environment_hash=_subset_hash(task.context, recipe),
                    build_args=recipe.args,
                    notices=(*task.notices, *([idle] if recipe.skipped else [])),
                )
    text = read_text(dockerfile) if dockerfile.exists() else ""
    declared = re.findall(r"(?im)^[ \t]*ARG[ \t]+(.*)", text)
    args = frozenset(word.partition("=")[0] for line in declared for word in line.split())
    if task.seed_arg and task.seed_arg not in args:
        raise ShaketableError(f"{dockerfile}: has no ARG {task.seed_arg}, which seed_arg names.")
    content = content_hash(task.context) if task.context.is_dir() else None
    return replace(
        task, environment_hash=digest(task.docker_image, content), build_args=args, needs_docker=tuple(needs)
    )


def _subset_hash(folder: Path, recipe: Recipe) -> str:
    """Build files count for what they say, and byte for byte only where COPY shows them to the agent."""
    copied = {file for step in recipe.steps if isinstance(step, CopyStep) for file, _ in step.files}
    unseen = [name for name in ("Dockerfile", *IGNORE_FILES) if folder.resolve() / name not in copied]
    instructions = [(i.name, i.text, i.heredoc) for i in read_instructions(folder / "Dockerfile")]
    return digest(instructions, Context(folder).rules, content_hash(folder, without=unseen))
