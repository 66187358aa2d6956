#!/usr/bin/env python3
"""Blender's command line, over the bpy module. It never opens a window, and an uncaught error exits 1."""

import argparse
import ctypes
import runpy
import sys


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="blender", description=__doc__, epilog="Scripts read what follows --."
    )
    parser.add_argument("file", nargs="?", help="a .blend file to open first")
    parser.add_argument("-P", "--python", action="append", default=[], metavar="FILE", help="run a script")
    parser.add_argument("--python-expr", metavar="CODE", help="run code, after any scripts")
    parser.add_argument("-v", "--version", action="store_true")
    parser.add_argument("-b", "--background", "--factory-startup", action="store_true", help="always so")
    arguments = sys.argv[1:]
    options = parser.parse_args(arguments[: arguments.index("--")] if "--" in arguments else arguments)

    import bpy  # also what lets scripts import bmesh and mathutils

    if options.version:
        print("Blender", bpy.app.version_string)
    if options.file:
        bpy.ops.wm.open_mainfile(filepath=options.file)
    for script in options.python:
        runpy.run_path(script, run_name="__main__")
    if options.python_expr:
        exec(options.python_expr, {"__name__": "__main__"})


def skip_native_destructors() -> None:
    """Python still ends as usual. After it, one of bpy's destructors can wait for ever on a thread."""
    libc = ctypes.CDLL(None)
    libc.fflush(None)
    libc.on_exit(libc._exit, None)


if __name__ == "__main__":
    try:
        main()
    finally:
        skip_native_destructors()
