#!/bin/bash
# Saves every copy, and applies nothing.
for order in /app/orders/*.md; do cp /app/stock.csv "/app/history/$(basename "$order" .md).csv"; done
