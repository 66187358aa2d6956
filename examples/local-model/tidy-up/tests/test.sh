#!/bin/bash
find /app -type f
if [ "$(cat /app/archive/report.txt)" = "Final figures" ] && [ ! -e /app/report.txt ] &&
  [ -z "$(find /app -name draft.txt)" ]; then
  echo 1 > /logs/verifier/reward.txt
else
  echo 0 > /logs/verifier/reward.txt
fi
