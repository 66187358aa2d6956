"""A point for each saved copy up to the first wrong one, and one for the stock list at the end."""

from pathlib import Path

from marking import marks_in, matches, read, report

KEY = b"11cb3eb091e013c019232ca3ccd15e7e"


def grade(root: Path) -> dict[str, float]:
    marks = marks_in(root / "var/lib/warehouse/receipt", KEY)

    def holds(file: str, step: str) -> bool:
        content = read(root / "app" / file)
        if content is not None and matches(marks, step, b"\n".join(sorted(content.split())), KEY):
            return True
        print(f"{file}: is {'missing' if content is None else 'not the stock after order ' + step}")
        return False

    steps = next((n for n, step in enumerate(marks) if not holds(f"history/{step}.csv", step)), len(marks))
    final = bool(marks) and holds("stock.csv", max(marks))
    return {
        "reward": (steps + final) / (len(marks) + 1),
        "steps": steps / max(1, len(marks)),
        "final": int(final),
    }


if __name__ == "__main__":
    report(grade(Path("/")))
