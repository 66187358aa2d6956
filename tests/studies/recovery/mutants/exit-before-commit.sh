#!/bin/bash
# Fires the after_commit drill with the right exit status, but before the commit is written.
# Fails: commit_crash
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'index, previous = ' \
    $'self.drill.fire_at("after_commit", asset)\n        index, previous = '
