"""Imports the slow libraries that a run will need, in a thread, while it waits for sandboxes and models."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module

from shaketable.core.plan import Plan
from shaketable.core.settings import LARGE_TEAM_SIZE

_MOMENT_SEC, _MOMENT_SHARE = 0.02, 0.5  # a pause such as that for a sandbox to start
_IDLE_SEC, _IDLE_SHARE = 1.0, 0.1  # a busier run would only be slowed, and has better uses for the memory
_SWITCH_SEC = 0.0002  # at Python's 5 ms, the run would wait that long for the thread after each system call
# The first import of `matplotlib.figure` on a machine also makes its list of fonts.
_FOR_CHARTS = (
    "matplotlib.style",
    "matplotlib.figure",
    "matplotlib.backends.backend_svg",
    "matplotlib.backends.backend_agg",
    "PIL.PngImagePlugin",
)


@contextmanager
def preloading(plan: Plan, modules: Sequence[str] = ()) -> Iterator[None]:
    """During this block, load the HTTP client at the first pause, and what the report needs once idle.

    `modules` are more to import then.
    """
    ended = threading.Event()
    thread = threading.Thread(target=_preload, args=(plan, modules, ended), name="preloading")
    with suppress(RuntimeError):  # the system has no room for another thread
        thread.start()
    try:
        yield
    finally:
        ended.set()
        if thread.is_alive():
            thread.join()  # two threads can't safely import one package's modules at once


def _preload(plan: Plan, modules: Sequence[str], ended: threading.Event) -> None:
    if not all(model.scripted for model in plan.models.values()):
        while "aiohttp" not in sys.modules and _is_busy(ended, _MOMENT_SEC, _MOMENT_SHARE):
            pass
        _load(partial(import_module, "aiohttp"), ended)
    if plan.largest_team >= LARGE_TEAM_SIZE:
        return  # the report can then reuse the memory that the team has freed
    while _is_busy(ended, _IDLE_SEC, _IDLE_SHARE):
        pass
    for name in (*_FOR_CHARTS, *modules):
        _load(partial(import_module, name), ended)
    _load(partial(_compile_templates, ended), ended)


def _compile_templates(ended: threading.Event) -> None:
    from shaketable.report.pages import templates

    for name in templates().list_templates(["html"]):
        if not ended.is_set():
            templates().get_template(name)


def _is_busy(ended: threading.Event, seconds: float, share: float) -> bool:
    """Watch for some seconds, and say whether the run goes on and used at least this share of one core."""
    cpu_before = time.process_time()
    return not ended.wait(seconds) and time.process_time() - cpu_before >= share * seconds


def _load(step: Callable[[], object], ended: threading.Event) -> None:
    """Take one step, unless the run has ended."""
    if ended.is_set():
        return
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SEC)
    with suppress(Exception):  # whatever needs it will meet the same problem, and name it
        step()
    sys.setswitchinterval(usual)
