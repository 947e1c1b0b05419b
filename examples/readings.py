"""Stores sensor readings through boto3's resource API, and reads them back in pages."""

import os
from decimal import Decimal

import boto3
from boto3.dynamodb.conditions import Attr, Key


def main() -> None:
    dynamodb = boto3.resource("dynamodb", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    table = dynamodb.create_table(
        TableName="example-readings",
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[
            {"AttributeName": "sensor", "KeyType": "HASH"},
            {"AttributeName": "minute", "KeyType": "RANGE"},
        ],
        AttributeDefinitions=[
            {"AttributeName": "sensor", "AttributeType": "S"},
            {"AttributeName": "minute", "AttributeType": "N"},
        ],
    )
    table.wait_until_exists()

    with table.batch_writer() as batch:
        for sensor in ("attic", "cellar"):
            for minute in range(60):
                celsius = 18 + Decimal(minute) / 10
                batch.put_item(Item={"sensor": sensor, "minute": minute, "celsius": celsius})

    latest = table.query(
        KeyConditionExpression=Key("sensor").eq("attic") & Key("minute").lt(30),
        ScanIndexForward=False,
        Limit=2,
        ConsistentRead=True,
    )
    print("just before half past:", *(reading["celsius"] for reading in latest["Items"]))

    pages = table.meta.client.get_paginator("scan").paginate(
        TableName=table.name,
        FilterExpression=Attr("celsius").gte(23),
        ConsistentRead=True,
        PaginationConfig={"PageSize": 50},
    )
    counts = [page["Count"] for page in pages]
    print(f"{sum(counts)} warm readings in {len(counts)} pages")

    table.delete()
    table.wait_until_not_exists()
    print("still listed:", table.name in [other.name for other in dynamodb.tables.all()])


if __name__ == "__main__":
    main()
