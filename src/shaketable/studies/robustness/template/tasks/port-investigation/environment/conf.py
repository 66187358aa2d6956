#!/usr/bin/env python3
"""Read the config store's history. See /app/docs/config.md."""

import argparse
import difflib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

Revision = dict[str, Any]


def up_to(revisions: list[Revision], wanted: str) -> list[Revision]:
    ids = [revision["id"] for revision in revisions]
    if wanted not in ids:
        sys.exit(f"conf: there is no revision {wanted}; `conf log` lists them")
    return revisions[: ids.index(wanted) + 1]


def tree(revisions: list[Revision]) -> dict[str, str]:
    return {path: text for revision in revisions for path, text in revision["files"].items()}


def known(path: str, files: dict[str, str]) -> str:
    if path not in files:
        sys.exit(f"conf: there is no file {path}; paths are like services/orders.conf")
    return path


def heading(revision: Revision) -> str:
    return f"{revision['id']} {revision['time']} {revision['team']:<8} {revision['subject']}"


def show(revisions: list[Revision]) -> None:
    print(heading(revisions[-1]))
    before = tree(revisions[:-1])
    for path, text in sorted(revisions[-1]["files"].items()):
        old, new = before.get(path, "").splitlines(keepends=True), text.splitlines(keepends=True)
        sys.stdout.writelines(difflib.unified_diff(old, new, f"a/{path}", f"b/{path}"))


def export(files: dict[str, str], folder: Path) -> None:
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="conf", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("log", help="list revisions, newest first").add_argument("path", nargs="?")
    commands.add_parser("show", help="what a revision changed").add_argument("revision")
    for name, last, purpose in (
        ("cat", "path", "one file as of a revision"),
        ("export", "folder", "write out every file as of a revision"),
    ):
        command = commands.add_parser(name, help=purpose)
        command.add_argument("revision")
        command.add_argument(last)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    revisions = json.loads(Path(os.environ.get("CONF_STORE", "/var/lib/conf/revisions.json")).read_text())
    if arguments.command == "log":
        path = arguments.path and known(arguments.path, tree(revisions))
        print(*(heading(each) for each in reversed(revisions) if not path or path in each["files"]), sep="\n")
        return
    revisions = up_to(revisions, arguments.revision)
    files = tree(revisions)
    if arguments.command == "show":
        show(revisions)
    elif arguments.command == "cat":
        print(files[known(arguments.path, files)], end="")
    else:
        export(files, Path(arguments.folder))


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        main()
    except OSError as error:
        sys.exit(f"conf: {error}")
