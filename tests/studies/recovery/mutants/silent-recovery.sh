#!/bin/bash
# Resumes an unfinished attempt without recording that it did.
# Fails: visible_state
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'self._record("ASSET_RECOVERED", asset, generation=generation, started_seq=seq)' 'pass'
