#!/bin/bash
set -e
python3 -B /solution/investigate.py /app > /app/finding.json
