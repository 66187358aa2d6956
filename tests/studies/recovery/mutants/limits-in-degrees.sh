#!/bin/bash
# Gives Blender the hinge's lower limit in degrees, where it takes radians.
# Fails: visible_pipeline
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'math.radians(hinge["min_deg"])' 'hinge["min_deg"]'
