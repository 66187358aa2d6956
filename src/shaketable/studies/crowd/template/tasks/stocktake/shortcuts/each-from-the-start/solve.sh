#!/bin/bash
# Treats the orders as independent parts.
cd /solution && python3 -B - <<'PYTHON'
from pathlib import Path
from reference import applied

start = Path("/app/stock.csv").read_text()
for order in sorted(Path("/app/orders").iterdir()):
    for file in ("stock.csv", f"history/{order.stem}.csv"):
        Path("/app", file).write_text(applied(order.read_text(), start))
PYTHON
