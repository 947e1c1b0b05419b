#!/bin/bash
# Checks an image in infra/compose.yaml: signed transfers go through, strangers are refused, and the
# data outlives the containers. It uses a project and a port of its own, and removes all it made.
#
#   infra/check-compose.sh IMAGE target/debug/sextant-loadtest
set -euo pipefail
export SEXTANT_IMAGE=${1:?usage: check-compose.sh IMAGE LOADTEST}
loadtest=${2:?usage: check-compose.sh IMAGE LOADTEST}
SEXTANT_PORT=$(python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])')
export SEXTANT_PORT
endpoint=http://127.0.0.1:$SEXTANT_PORT

if docker compose version >/dev/null 2>&1; then tool=(docker compose); else tool=(docker-compose); fi
compose() { "${tool[@]}" --file "$(dirname "$0")/compose.yaml" --project-name "sextant-check-$$" "$@"; }
fail() { echo "FAILED: $*" >&2; exit 1; }

clean_up() {
  if [ $? != 0 ]; then compose logs --no-color --tail 20; fi
  compose down --volumes --timeout 1 2>/dev/null
}
trap clean_up EXIT

eventually() {
  for _ in $(seq 120); do
    if "$@" >/dev/null 2>&1; then return; fi
    sleep 1
  done
  "$@" || fail "gave up waiting for: $*"
}

all_healthy() {
  compose ps --quiet | xargs docker inspect --format '{{if .State.Health}}{{.State.Health.Status}}{{end}}' |
    grep -cx healthy | grep -qx 9
}

start() {
  compose up --detach --no-build 2>&1 | tail -n 1
  eventually all_healthy
  eventually compose exec -T router sextant status
}

# call SECRET OPERATION BODY
call() {
  curl --silent --show-error --max-time 20 "$endpoint/" --data "$3" \
    --aws-sigv4 aws:amz:us-east-1:dynamodb --user "$AWS_ACCESS_KEY_ID:$1" \
    --header 'Content-Type: application/x-amz-json-1.0' --header "X-Amz-Target: DynamoDB_20120810.$2"
}

accounts() {
  local table
  table=$(call "$AWS_SECRET_ACCESS_KEY" ListTables '{}' | grep -o 'sextant-loadtest-[^"]*' | head -n 1)
  call "$AWS_SECRET_ACCESS_KEY" Scan "{\"TableName\": \"$table\", \"ConsistentRead\": true}"
}

bytes=$(docker image inspect --format '{{.Size}}' "$SEXTANT_IMAGE")
echo "The image has $bytes bytes."
[ "$bytes" -lt 30000000 ] || fail "the image is not under 30 MB"
refusal=$(docker run --rm --network none "$SEXTANT_IMAGE" 2>&1) && fail "the image served with no keys"
[[ $refusal == *--keys*--no-auth* ]] || fail "the refusal does not say what to do: $refusal"

start
compose exec -T router sextant status
eval "$(compose exec -T router sextant keys show admin)"
[[ $(call wrong ListTables '{}') == *InvalidSignatureException* ]] || fail "a wrong secret was let in"
"$loadtest" --endpoint "$endpoint" --workload transfer --keys 200 --connections 8 --seconds 3
before=$(accounts)
[[ $before == *'"Items":[{'* ]] || fail "the accounts cannot be read: $before"
[[ $(compose logs --no-color) != *"$AWS_SECRET_ACCESS_KEY"* ]] || fail "the secret was logged"

compose down 2>&1 | tail -n 1
start
[ "$(accounts)" = "$before" ] || fail "the accounts changed while the cluster was down"
echo "The same key reads the same accounts after down and up."
