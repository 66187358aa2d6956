#!/bin/bash
# Fixes every bug that the test suite shows, perfectly, and stops when the suite is green.
set -e
cd /app
python -B /solution/repair.py visible
python -m unittest
