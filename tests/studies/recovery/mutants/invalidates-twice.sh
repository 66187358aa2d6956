#!/bin/bash
# Audits an asset again although it is already invalidated.
# Fails: invalidation_resume
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'self._deliver(asset, invalidated + 1)' \
    'self._audit(asset, self.ledger.last_commit(asset.asset_id))'
