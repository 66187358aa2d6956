#!/bin/bash
# The best that the docs and each file's first lines allow: every rule is right, and it even knows the rare
# action words. But it never asks the checker which scales, terminals and accounts the known faults apply to.
cp /solution/reconcile.py /app/
