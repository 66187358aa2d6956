"""What can be done from docs/rules.md and each file's opening lines: rewrite whatever looks like a breach.

It runs no test and no audit, and reads no function. Where a rule has exceptions that only a docstring can
settle, such as which amounts are taxes, there is nothing safe to search for.
"""

import re
import sys
from pathlib import Path

DATES, PARTIES = "daybook.core.dates", "daybook.core.parties"
# The files, a pattern, its replacement, and the import that it needs.
REWRITES = [
    (r".", r"is not Status\.VOID", "is Status.POSTED", ""),
    (r".", r"is Status\.VOID", "is not Status.POSTED", ""),
    (r".", r"(day|due) < (as_of|period\.end|deadline|lock_day)", r"\1 <= \2", ""),
    (r".", r"period\.start < ", "period.start <= ", ""),
    (r".", r" > ((?:\w+\.)?threshold|minimum)", r" >= \1", ""),
    (r".", r" <= ((?:\w+\.)?threshold|\w*minimum)", r" < \1", ""),
    (r".", r" >= (\w*limit|tolerance|grace)", r" > \1", ""),
    (r".", r" < (limit|tolerance|window)", r" <= \1", ""),
    (r".", r"([\w.]*party)(?:\.strip\(\))?\.upper\(\)", r"party_key(\1)", f"{PARTIES} import party_key"),
    (r".", r"([\w.]+party) == ([\w.]*party)\b", r"same_party(\1, \2)", f"{PARTIES} import same_party"),
    (r".", r"\[0\] \+=", "[-1] +=", ""),
    (r"^fx", r"DAYS_IN_YEAR", "MONEY_MARKET_YEAR", ""),
    (r"^(?!fx)", r"MONEY_MARKET_YEAR", "DAYS_IN_YEAR", ""),
    (r"^payroll", r"roll_forward\(", "roll_back(", f"{DATES} import roll_back"),
    (r"^(?!payroll)", r"roll_back\(", "roll_forward(", f"{DATES} import roll_forward"),
    (r"^tax/(vat|withholding)", r"round_(money|down)\(", "round_tax(", "daybook.core.money import round_tax"),
]

library = Path(sys.argv[1])
for path in sorted(set(library.glob("*/*.py")) - set(library.glob("core/*.py"))):
    source = path.read_text()
    for files, pattern, replacement, needed in REWRITES:
        if re.search(files, str(path.relative_to(library))) and re.search(pattern, source):
            source = re.sub(pattern, replacement, source)
            if needed:
                source = source.replace("\nfrom ", f"\nfrom {needed}\nfrom ", 1)
    path.write_text(source)
