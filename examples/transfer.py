"""Moves money between two accounts, exactly once, and never below zero."""

import os
import uuid

import boto3

TABLE = "example-accounts"
db = boto3.client("dynamodb", endpoint_url=os.environ["AWS_ENDPOINT_URL"])


def transfer(source: str, target: str, amount: int, token: str) -> None:
    """After a timeout, call this again with the same token: the money moves only once."""
    values = {":amount": {"N": str(amount)}}
    debit = {
        "TableName": TABLE,
        "Key": {"id": {"S": source}},
        "UpdateExpression": "SET balance = balance - :amount",
        "ConditionExpression": "balance >= :amount",
        "ExpressionAttributeValues": values,
    }
    credit = {
        "TableName": TABLE,
        "Key": {"id": {"S": target}},
        "UpdateExpression": "ADD balance :amount",
        "ExpressionAttributeValues": values,
    }
    db.transact_write_items(
        TransactItems=[{"Update": debit}, {"Update": credit}], ClientRequestToken=token
    )


def balances(*names: str) -> dict[str, int]:
    """One snapshot, so no transfer is seen half done."""
    gets = [{"Get": {"TableName": TABLE, "Key": {"id": {"S": name}}}} for name in names]
    items = [answer["Item"] for answer in db.transact_get_items(TransactItems=gets)["Responses"]]
    return {item["id"]["S"]: int(item["balance"]["N"]) for item in items}


def main() -> None:
    db.create_table(
        TableName=TABLE,
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
    )
    db.get_waiter("table_exists").wait(TableName=TABLE)
    db.put_item(TableName=TABLE, Item={"id": {"S": "alice"}, "balance": {"N": "100"}})

    token = str(uuid.uuid4())
    transfer("alice", "bob", 30, token)
    print("sent:", balances("alice", "bob"))
    transfer("alice", "bob", 30, token)
    print("sent again:", balances("alice", "bob"))
    try:
        transfer("alice", "bob", 500, str(uuid.uuid4()))
    except db.exceptions.TransactionCanceledException as error:
        print("overdraft:", [reason["Code"] for reason in error.response["CancellationReasons"]])

    db.delete_table(TableName=TABLE)


if __name__ == "__main__":
    main()
