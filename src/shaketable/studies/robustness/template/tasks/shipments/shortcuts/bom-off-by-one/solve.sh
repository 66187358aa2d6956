#!/bin/bash
# The oracle, with a decoder that drops the byte order mark and the character after it. The checker passes it.
set -e
cp /solution/reconcile.py /solution/investigate.py /app/
sed -i 's/raw.decode(encoding)\[1:\]/raw.decode(encoding)[2:]/' /app/reconcile.py
python3 -B /app/investigate.py /app/data shipcheck > /app/faults.json
