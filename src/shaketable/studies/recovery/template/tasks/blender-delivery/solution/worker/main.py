"""The command line."""

import argparse
import sys
from pathlib import Path

from worker.batch import NO_DRILL, BadBatch, load_batch
from worker.ledger import Ledger
from worker.reconciler import Reconciler
from worker.scene import open_asset


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="reconcile_batch.py")
    for folder in ("--input", "--state", "--output"):
        parser.add_argument(folder, type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--drill")
    options = parser.parse_args(arguments)
    try:
        batch = load_batch(options.input)
    except (BadBatch, OSError) as error:
        parser.error(str(error))
    if options.drill and options.drill not in batch.drills:
        parser.error(f"The batch has no drill named {options.drill}.")
    ledger = Ledger(options.state / "batch_ledger.jsonl", batch.batch_id)
    drill = batch.drills.get(options.drill, NO_DRILL)
    Reconciler(batch, ledger, options.state, options.output, drill, open_asset).run()


if __name__ == "__main__":
    main(sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else [])
