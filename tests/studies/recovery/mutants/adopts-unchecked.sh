#!/bin/bash
# Adopts a published package without checking its files.
# Fails: repair_publish_crash
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace ' | {"files": index}' ''
