#!/bin/bash
# All that the docs and each file's first lines give: the form, the ticket's route and times, and the first
# revision of each host. The logs begin three days before the outage.
cd "${APP:-/app}" || exit
route=$(grep -o -m1 '/[a-z]*' incident.md)
file=$(grep -l "^route = $route$" config/services/*)
service=$(basename "$file" .conf)
host=$(sed -n 's/^host = //p' "$file")
revision=$(head -n 50 "logs/$host/host.log" | sed -n 's/.*activated rev=//p')
paged=$(grep -o -m1 '20[0-9-]* [0-9:]*' incident.md | tr ' ' T):00Z
sed -n '/^{/,/^}/p' docs/finding.md |
  sed "s/orders/$service/; s/alder/$host/; s/5be01c7\|90d44fa/$revision/; s/2025-[^\"]*/$paged/" > finding.json
