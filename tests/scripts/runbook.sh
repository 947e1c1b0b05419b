#!/bin/bash
# Runs every command of docs/operations.md as it is written, in an empty folder, with the `sextant`
# and `sextant-loadtest` on the path. The page's ports on 127.0.0.1 must be free.
set -euo pipefail
page=$(realpath "$(dirname "$0")/../../docs/operations.md")
folder=$(mktemp -d)
cd "$folder"
sed -n '/^```sh$/,/^```$/{/^```/!p}' "$page" >runbook
# `timeout` gives the commands a process group of their own.
env -i PATH="$PATH" timeout 600 bash -ev runbook &
group=$!
trap 'kill -KILL -- "-$group" 2>/dev/null || true; rm -rf "$folder"' EXIT
wait "$group"
echo "runbook: 1 passed, 0 failed"
