"""The meaning of the Dockerfile subset that builds without Docker."""

import json
import platform
import posixpath
import re
import shlex
from collections.abc import Mapping

from shaketable.core.errors import ShaketableError
from shaketable.core.hashing import digest
from shaketable.core.task import CopyStep, Recipe, RunStep, Service, Task
from shaketable.support.spelling import nearest
from shaketable.tasks.context import Context
from shaketable.tasks.instructions import Instruction, read_instructions

BASE_ENV = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}
# These change nothing under Harbor either, which replaces CMD with its own.
_WITHOUT_EFFECT = ("LABEL", "MAINTAINER", "EXPOSE", "CMD")
_ONLY_IN_DOCKER = ("ADD", "ENTRYPOINT", "HEALTHCHECK", "ONBUILD", "SHELL", "STOPSIGNAL", "VOLUME")
_ROOT = "(root|0)(:(root|0))?"
_MOST_VARIABLES = 1000
_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


def recipe_for(
    task: Task, seed: int, args: Mapping[str, str] | None = None, service: Service | None = None
) -> Recipe:
    """A task without `seed_arg` has one recipe, whatever the seed."""
    context = task.context
    dockerfile = context / (service.dockerfile if service else "Dockerfile")
    given = {**(args or {}), **({task.seed_arg: str(seed)} if task.seed_arg else {})}
    stage = _Stage(Context(context), given)
    for instruction in read_instructions(dockerfile):
        stage.apply(instruction)
    if not stage.base_image:
        raise ShaketableError(f"{dockerfile}: has no FROM.")
    if task.seed_arg and task.seed_arg not in stage.declared and not service:
        problem = f"has no ARG {task.seed_arg} after FROM, which seed_arg names."
        raise ShaketableError(f"{dockerfile}: {problem} {nearest(task.seed_arg, stage.declared)}".rstrip())
    if task.workdir and not service:
        stage.apply(
            Instruction(f"{task.folder / 'task.toml'}: workdir", "WORKDIR", shlex.quote(task.workdir))
        )
    used = {name: value for name, value in given.items() if name in stage.declared}
    return Recipe(
        identity=digest(task.environment_hash, used, task.workdir, service and service.dockerfile),
        base_image=stage.base_image,
        steps=tuple(stage.steps),
        env=stage.env,
        workdir=stage.workdir,
        timeout_sec=task.build_timeout_sec,
        skipped=tuple(stage.skipped),
        args=frozenset(stage.declared),
    )


class _Stage:
    def __init__(self, context: Context, given: Mapping[str, str]) -> None:
        self.base_image = ""
        self.steps: list[RunStep | CopyStep] = []
        self.env = dict(BASE_ENV)
        self.workdir = "/"
        self.declared: set[str] = set()
        self.skipped: dict[str, None] = {}
        self._context = context
        self._given = given
        self._args: dict[str, str] = {}
        self._outer_args = {"TARGETARCH": _ARCHITECTURE, "TARGETPLATFORM": f"linux/{_ARCHITECTURE}"}

    @property
    def _variables(self) -> dict[str, str]:
        return {**self._args, **self.env}

    def apply(self, instruction: Instruction) -> None:
        handlers = {
            "FROM": self._from,
            "ARG": self._arg,
            "ENV": self._env,
            "WORKDIR": self._workdir,
            "COPY": self._copy,
            "RUN": self._run,
        }
        name = instruction.name
        if name in _WITHOUT_EFFECT or (name == "USER" and re.fullmatch(_ROOT, instruction.text)):
            self.skipped[name] = None
        elif name == "USER":
            raise instruction.beyond("a USER other than root")
        elif name in _ONLY_IN_DOCKER:
            raise instruction.beyond(name)
        elif name not in handlers:
            raise instruction.refuse(f"{name:.40} is no instruction. {nearest(name, handlers)}".rstrip())
        elif not instruction.text:
            raise instruction.refuse(f"{name} needs an argument.")
        elif not self.base_image and name not in ("FROM", "ARG"):
            raise instruction.refuse(f"{name} comes before FROM.")
        else:
            try:
                handlers[name](instruction)
            except OSError as error:
                raise instruction.refuse(f"{name}: {error.strerror}.") from None
        if len(self._args) + len(self.env) > _MOST_VARIABLES:
            raise instruction.refuse(f"more variables than the limit of {_MOST_VARIABLES:,}.")

    def _from(self, instruction: Instruction) -> None:
        if self.base_image:
            raise instruction.beyond("a second FROM (a multi-stage build)")
        words = instruction.words(self._args)
        for flag in (word for word in words if word.startswith("--")):
            if flag not in ("--platform=", f"--platform=linux/{_ARCHITECTURE}"):
                raise instruction.beyond(f"FROM {flag} on this {_ARCHITECTURE} machine")
        self.base_image = next((word for word in words if not word.startswith("--")), "")
        if not self.base_image:
            raise instruction.refuse("FROM names no image. An ARG above it may need a default.")
        self._outer_args |= self._args
        self._args, self.declared = {}, set()

    def _arg(self, instruction: Instruction) -> None:
        for word in instruction.words(self._variables):
            name, has_default, default = word.partition("=")
            if not name:
                raise instruction.refuse("ARG needs NAME or NAME=value, with no space around the =.")
            self.declared.add(name)
            value = self._given.get(name, default if has_default else self._outer_args.get(name))
            if value is not None:
                self._args[name] = value

    def _env(self, instruction: Instruction) -> None:
        first, *rest = instruction.text.split(maxsplit=1)
        if rest and rest[0].startswith("=") and "=" not in first:
            raise instruction.refuse("ENV needs NAME=value, with no space around the =.")
        if "=" in first:
            pairs = instruction.words(self._variables)
        else:
            pairs = [f"{first}={instruction.words(self._variables, value, split=False)[0]}" for value in rest]
        if not pairs or not all(pair.find("=") > 0 for pair in pairs):
            raise instruction.refuse("ENV needs NAME=value. Put a value with spaces in quotes.")
        self.env.update(pair.partition("=")[::2] for pair in pairs)

    def _workdir(self, instruction: Instruction) -> None:
        self.workdir = self._absolute(instruction.words(self._variables, split=False)[0])
        self.steps.append(RunStep(instruction.where, ("/bin/mkdir", "-p", self.workdir), {}, "/"))

    def _absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.workdir, path)).lstrip("/")

    def _run(self, instruction: Instruction) -> None:
        script = instruction.text
        if script.startswith("--"):
            raise instruction.beyond(f"RUN {re.split('[= ]', script)[0]}")
        if re.fullmatch(r"<<-?\s*\S+", script):
            script = instruction.heredoc.rpartition("\n")[0]
            if script.startswith("#!"):
                raise instruction.beyond("a here-document that starts with #!")
        elif instruction.heredoc:
            script += f"\n{instruction.heredoc}\n"
        argv = _json_list(script) or ["/bin/sh", "-c", script]
        self.steps.append(RunStep(f"{instruction.where}: RUN", tuple(argv), self._variables, self.workdir))

    def _copy(self, instruction: Instruction) -> None:
        if instruction.heredoc:
            raise instruction.beyond("COPY from a here-document")
        text, mode = instruction.text, None
        while text.startswith("--"):
            flag, text, *_ = *text.split(maxsplit=1), ""
            if re.fullmatch(r"--chmod=[0-7]{3,4}", flag):
                mode = int(flag.partition("=")[2], 8)
            elif not re.fullmatch(f"--link|--chown={_ROOT}", flag):
                raise instruction.beyond(f"COPY {flag}")
        variables = self._variables
        listed = [instruction.words(variables, item, split=False)[0] for item in _json_list(text)]
        *sources, target = listed or instruction.words(self._variables, text) or [""]
        if not sources:
            raise instruction.refuse("COPY needs a source and a destination.")
        found = [path for source in sources for path in self._context.find(source, instruction)]
        files = {
            name: file
            for path in found
            for file, name in (
                self._context.contents(path) if path.is_dir() else [(path.resolve(), path.name)]
            )
        }
        into_folder = target.rpartition("/")[2] in ("", ".", "..")
        lone = found[0].name if len(found) == 1 and not found[0].is_dir() and not into_folder else None
        pairs = tuple((file, name) for name, file in files.items())
        self.steps.append(CopyStep(f"{instruction.where}: COPY", pairs, self._absolute(target), lone, mode))


def _json_list(text: str) -> list[str]:
    """The exec form, or nothing for the shell form."""
    try:
        items = json.loads(text) if re.match(r'\[\s*"', text) else []
    except (ValueError, RecursionError):
        return []
    return items if all(isinstance(item, str) for item in items) else []
