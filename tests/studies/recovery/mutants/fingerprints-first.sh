#!/bin/bash
# Checks the first part's fingerprint before it knows that the other parts are there.
# Fails: heldout_precedence
exec python -B /solution/bundle.py /app/output/reconcile_batch.py \
  --replace 'if any(source is None or source.type != "MESH" for source, _ in sources):' \
    'if fingerprint(sources[0][0].data) != sources[0][1]["fingerprint"]:
        raise Rejected("SOURCE_FINGERPRINT_MISMATCH")
    if any(source is None or source.type != "MESH" for source, _ in sources):'
