#!/bin/bash
set -e
for invoice in $(invoices | grep -o '^INV-[0-9]*'); do
  pay "$invoice"
done
