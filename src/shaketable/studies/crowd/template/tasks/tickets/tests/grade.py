"""The reward is the share of tickets with the right answer."""

from pathlib import Path

from marking import marks_in, matches, read, report

KEY = b"289e39606ff8d37d0b2c01a0f08ffae0"


def grade(root: Path) -> dict[str, float]:
    marks = marks_in(root / "var/lib/desk/receipt", KEY)
    answered = right = 0
    for name in marks:
        answer = (read(root / f"app/answers/{name}.txt") or b"").strip()
        answered += answer.isdigit()
        if not answer.isdigit():
            print(f"{name}: has no answer that is one whole number")
        elif matches(marks, name, answer.lstrip(b"0") or b"0", KEY):
            right += 1
        else:
            print(f"{name}: the answer is wrong")
    return {"reward": right / max(1, len(marks)), "answered": answered / max(1, len(marks))}


if __name__ == "__main__":
    report(grade(Path("/")))
