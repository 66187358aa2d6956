#!/bin/bash
cd "${APP:-/app}" || exit
python3 -B "$(dirname "$0")/guess.py" > finding.json
