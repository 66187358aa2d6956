#!/bin/bash
# Writes the aggregate files on every run, right or not.
# Fails: visible_idempotency
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'if is_plain_file(target) and target.read_bytes() == content:' 'if False:'
