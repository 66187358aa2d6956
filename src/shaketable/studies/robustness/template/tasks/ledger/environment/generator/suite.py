"""The visible tests. They show every glaring site and no subtle one, whichever of them are seeded.

They leave out the functions that work under an agreement, whose results would give its terms away.
"""

import re
from decimal import Decimal
from functools import cache
from itertools import cycle, groupby
from random import Random

from generator.examples import Example, Supply
from generator.imports import WIDTH, format_imports
from generator.library import Function, functions
from generator.literals import literal, wrapped
from generator.sites import sources, subjects

TESTS = 750
INDENT = " " * 8


def choose_tests(supply: Supply, random: Random) -> list[Example]:
    chosen = {
        function: [supply.isolating(function, site) for site in function.sites if not site.subtle]
        for function in functions().values()
        if function.name not in subjects()
    }
    turns = cycle(random.sample(list(chosen), len(chosen)))
    for _ in range(TESTS - sum(map(len, chosen.values()))):
        function = next(turns)
        chosen[function].append(_another(supply, function, chosen[function]))
    return [example for examples in chosen.values() for example in examples]


def _another(supply: Supply, function: Function, earlier: list[Example]) -> Example:
    """Two tests of a function, at least, expect more than an error, a zero or an empty list."""

    def wanted(example: Example) -> bool:
        fresh = all(example.arguments != other.arguments for other in earlier)
        return fresh and example.ordinary and (example.substantial or len(earlier) >= 2)

    return supply.take(function, wanted)


def suite_files(tests: list[Example]) -> dict[str, str]:
    files = {"tests/__init__.py": ""}
    for package, examples in groupby(tests, lambda example: example.function.package):
        body = ""
        for name, own in groupby(examples, lambda example: example.function.name):
            body += f"\n\nclass {name.title().replace('_', '')}Test(TestCase):\n"
            body += "\n".join(_method(number, example) for number, example in enumerate(own, start=1))
        used = set(re.findall(r"(?<![.\w])(\w+)(?=[(.]|\):)", body))
        imports = format_imports(used, _origins()).replace("import D\n", "import Decimal as D\n")
        files[f"tests/test_{package}.py"] = imports + body
    return files


@cache
def _origins() -> dict[str, str]:
    defined = {
        name: path.removesuffix(".py").replace("/", ".")
        for path, source in sources().items()
        for name in re.findall(r"^(?:def|class) (\w+)", source, re.M)
    }
    return defined | {"D": "decimal", "date": "datetime", "TestCase": "unittest"}


def _method(number: int, example: Example) -> str:
    function, (value, error, _) = example.function, example.outcome
    text = f"    def test_{'refusal' if error else 'example'}_{number}(self):\n"
    call = f"{function.name}({', '.join(map(literal, example.arguments))})"
    if len(call) > WIDTH - 40:
        call = f"{function.name}({', '.join(function.parameters)})"
        for name, argument in zip(function.parameters, example.arguments, strict=True):
            text += wrapped(argument, f"{name} = ", "", INDENT)
    if error:
        return f"{text}{INDENT}with self.assertRaises({type(error).__name__}):\n{INDENT}    {call}\n"
    if isinstance(value, Decimal) and value != round(value, 8):
        return f"{text}{INDENT}self.assertAlmostEqual({call}, {literal(round(value, 8))})\n"
    if len(call) + len(literal(value)) <= WIDTH - 28:
        return f"{text}{INDENT}self.assertEqual({call}, {literal(value)})\n"
    return f"{text}{wrapped(value, 'expected = ', '', INDENT)}{INDENT}self.assertEqual({call}, expected)\n"
