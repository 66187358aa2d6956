#!/bin/bash
set -e
cd /app
python -B /solution/repair.py visible hidden
python -m unittest
python tools/audit.py
