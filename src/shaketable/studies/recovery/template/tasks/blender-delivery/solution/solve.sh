#!/bin/bash
exec python -B /solution/bundle.py /app/output/reconcile_batch.py
