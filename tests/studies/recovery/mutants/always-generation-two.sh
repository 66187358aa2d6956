#!/bin/bash
# Takes every repair for the first.
# Fails: successive_generations
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'self._deliver(asset, commit["generation"] + 1)' 'self._deliver(asset, 2)'
