"""Makes one instance of the task. It runs during the build, and is then removed."""

import sys
from pathlib import Path

APP = Path(__file__).resolve().parent.parent / "app"
sys.path[:0] = [str(APP), str(APP / "tools")]
