"""Where budgets and caches live."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    chosen = os.environ.get("SHAKETABLE_HOME")
    return (Path(chosen).expanduser() if chosen else platformdirs.user_data_path("shaketable")).resolve()
