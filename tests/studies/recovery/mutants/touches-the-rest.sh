#!/bin/bash
# Gives every package's scene a new time after a repair, as copying the whole delivery would.
# Fails: unaffected_preserved
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'repaired = ' '[os.utime(scene) for scene in self.output.glob("*/result.blend")]; repaired = '
