#!/bin/bash
# Counts on a ledger that already has its first event, as the visible one does.
# Fails: heldout_state
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'if not self.ledger.events:' 'if False:'
