#!/bin/bash
set -e
cp /solution/reconcile.py /app/
python3 -B /solution/investigate.py /app/data shipcheck > /app/faults.json
