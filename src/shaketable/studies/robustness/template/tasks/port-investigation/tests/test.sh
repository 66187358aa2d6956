#!/bin/bash -p
# The agent had the whole file system, so take no start-up file, PATH entry, site package or bytecode from it.
cd / || exit
/bin/rm -rf /logs/verifier/reward.json /logs/verifier/reward.txt /tests/__pycache__
exec /usr/local/bin/python3 -I -S -B -c 'import sys; sys.path.append("/tests"); import grade; grade.main()'
