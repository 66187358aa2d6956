#!/bin/bash -p
# Python takes no variable, site package or working folder from the agent's file system.
cd /tests || exit
/bin/rm -rf /logs/verifier/reward.json /logs/verifier/reward.txt
exec /usr/local/bin/python3 -BEsS /tests/verify.py
