#!/bin/bash
python -B /solution/sweep.py /app/daybook
