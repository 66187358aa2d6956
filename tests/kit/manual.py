"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return _FENCE.sub("", page.read_text())


def blocks(text):
    """Each fenced block's language and content, after the paragraph that leads to it."""
    pieces = _FENCE.split(text)
    leads = (piece.strip().rpartition("\n\n")[2] for piece in pieces[:-1:3])
    return list(zip(leads, pieces[1::3], pieces[2::3], strict=True))
