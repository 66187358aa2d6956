"""Write a module's imports from the names that it uses, so that no spare import points at a bug."""

import ast
import re
from collections.abc import Iterable, Mapping

WIDTH = 110
IMPORTS = re.compile(r"\n(?:from .*\n\n?)+")


def origins(sources: Iterable[str]) -> dict[str, str]:
    """The module from which each name is imported anywhere."""
    lines = (line for source in sources for line in re.findall(r"^from (\S+) import (.*)", source, re.M))
    return {name: module for module, names in lines for name in names.split(", ")}


def import_block(source: str, known: Mapping[str, str]) -> str:
    nodes = list(ast.walk(ast.parse(source)))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    used -= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    used -= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    used -= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return format_imports(used, known)


def format_imports(used: set[str], known: Mapping[str, str]) -> str:
    names: dict[str, list[str]] = {}
    for name in sorted(used & known.keys(), key=lambda name: (not name.isupper(), name)):
        names.setdefault(known[name], []).append(name)
    standard, own = "", ""
    for module in sorted(names):
        line = f"from {module} import {', '.join(names[module])}\n"
        if len(line) > WIDTH + 1:
            line = f"from {module} import (\n" + "".join(f"    {name},\n" for name in names[module]) + ")\n"
        if module.startswith("daybook"):
            own += line
        else:
            standard += line
    return f"{standard}\n{own}" if standard and own else standard + own


def with_fresh_imports(source: str, known: Mapping[str, str]) -> str:
    found = IMPORTS.search(source)
    if not found:
        return source
    start, end = found.start() + 1, found.start() + len(found[0].rstrip("\n")) + 1
    return source[:start] + import_block(source, known) + source[end:]
