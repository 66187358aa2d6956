"""Kinds of fault that a user wrote."""

import hashlib
import runpy
import traceback
from pathlib import Path
from typing import get_args

from shaketable.core.errors import ShaketableError
from shaketable.core.fault import Fault, Verb
from shaketable.support.userfile import read_text


def load_kinds(file: Path) -> tuple[list[type[Fault]], str]:
    """Runs the file. Also gives its hash, for the plan."""
    content = hashlib.sha256(read_text(file).encode()).hexdigest()
    try:
        names = runpy.run_path(str(file), run_name="own_fault")
    except (Exception, SystemExit) as error:
        raise ShaketableError(f"{file}: could not be run: {blame(error)}") from None
    classes = (value for value in names.values() if isinstance(value, type) and issubclass(value, Fault))
    kinds = [kind for kind in classes if kind.__module__ == "own_fault" and hasattr(kind, "kind")]
    if not kinds:
        raise ShaketableError(
            f'{file}: has no subclass of shaketable.Fault with a line such as kind = "mine".'
        )
    for kind in kinds:
        if kind.site not in ("world", "observation"):
            raise ShaketableError(f'{file}: the site of {kind.kind} should be "world" or "observation".')
        if not (kind.weight > 0 and set(kind.verbs) <= set(get_args(Verb))):
            raise ShaketableError(
                f"{file}: {kind.kind} needs a weight above 0, and verbs from {get_args(Verb)}."
            )
    return kinds, content


def blame(error: BaseException) -> str:
    line = getattr(error, "lineno", None) or traceback.extract_tb(error.__traceback__)[-1].lineno
    return f"{type(error).__name__}: {error} (line {line})"
