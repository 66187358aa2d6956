#!/bin/bash
# Leaves an empty folder for each rejected asset.
# Fails: visible_isolation
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'set_aside(self._folder(asset))' 'self._folder(asset).mkdir(exist_ok=True)'
