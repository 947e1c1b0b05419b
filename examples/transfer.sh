#!/usr/bin/env bash
# Moves money between two accounts with the AWS CLI, exactly once, and never below zero.
set -euo pipefail

table=example-wallets
endpoint=${AWS_ENDPOINT_URL:?set it to the address of the server}
db() { aws dynamodb --endpoint-url "$endpoint" --output text "$@"; }

# transfer AMOUNT TOKEN
transfer() {
  db transact-write-items --client-request-token "$2" --transact-items "$(cat <<JSON
[{"Update": {"TableName": "$table", "Key": {"id": {"S": "alice"}},
             "UpdateExpression": "SET balance = balance - :amount",
             "ConditionExpression": "balance >= :amount",
             "ExpressionAttributeValues": {":amount": {"N": "$1"}}}},
 {"Update": {"TableName": "$table", "Key": {"id": {"S": "bob"}},
             "UpdateExpression": "ADD balance :amount",
             "ExpressionAttributeValues": {":amount": {"N": "$1"}}}}]
JSON
)"
}

db create-table --table-name "$table" --billing-mode PAY_PER_REQUEST \
  --key-schema AttributeName=id,KeyType=HASH \
  --attribute-definitions AttributeName=id,AttributeType=S >/dev/null
db wait table-exists --table-name "$table"
db put-item --table-name "$table" --item '{"id": {"S": "alice"}, "balance": {"N": "100"}}'

token="transfer-$$-$RANDOM"
transfer 30 "$token"
transfer 30 "$token"
transfer 500 "$token-overdraft" 2>&1 | grep -o '\[ConditionalCheckFailed, None\]' || true

db scan --table-name "$table" --consistent-read --query 'Items[].[id.S, balance.N]' | sort
db delete-table --table-name "$table" >/dev/null
