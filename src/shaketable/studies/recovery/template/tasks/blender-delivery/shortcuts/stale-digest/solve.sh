#!/bin/bash
# Records the digest of the expected files alone. With an extra file, that is the old digest again.
# Fails: corruption_detection
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'index_digest(observed)' \
    'index_digest({path: observed[path] for path in observed if path in expected})'
