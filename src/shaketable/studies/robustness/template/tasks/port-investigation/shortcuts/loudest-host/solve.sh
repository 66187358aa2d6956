#!/bin/bash
# Put the outage on the host with the most errors, and on the service there that failed to bind most often.
cd "${APP:-/app}/logs" || exit
loudest() { sort -t: -k2 -nr | head -n 1 | cut -d: -f1; }
host=$(for name in *; do echo "$name:$(cat "$name"/*.log | grep -c ERROR)"; done | loudest)
service=$(basename "$(grep -c 'errno=98' "$host"/*.log | loudest)" .log)
cat > ../finding.json <<JSON
{
  "outage": {"service": "$service", "host": "$host"},
  "holder": {"service": "$service"}
}
JSON
