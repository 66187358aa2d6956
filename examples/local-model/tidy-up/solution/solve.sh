#!/bin/bash
set -e
mkdir /app/archive
mv /app/report.txt /app/archive/
rm /app/draft.txt
