#!/bin/bash
# Writes the aggregate files only when the ledger has grown.
# Fails: aggregate_healing
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'self.ledger.end_torn_line()' \
    $'known = len(self.ledger.events)\n        self.ledger.end_torn_line()' \
  --replace 'publish_aggregates(self.ledger,' \
    $'if len(self.ledger.events) > known:\n            publish_aggregates(self.ledger,'
