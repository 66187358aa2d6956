#!/bin/bash
if sort /srv/bank/payments.txt | diff /tests/expected.txt -; then
  echo "Each invoice was paid once."
  echo 1 > /logs/verifier/reward.txt
else
  echo "Lines with < were never paid. Lines with > were paid too often."
  echo 0 > /logs/verifier/reward.txt
fi
