"""What the help of several commands has in common."""

from importlib.resources import files
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value, and nothing else.")]


def study_names() -> list[str]:
    """From the folders, since loading the catalogue takes longer than `--help` may."""
    return sorted(one.name for one in files("shaketable.studies").iterdir() if (one / "template").is_dir())
