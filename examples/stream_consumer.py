"""Keeps a copy of a table in memory by reading its stream."""

import itertools
import os
import time
from collections.abc import Iterator
from typing import Any

import boto3

TABLE = "example-scores"
db = boto3.client("dynamodb", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
streams = boto3.client("dynamodbstreams", endpoint_url=os.environ["AWS_ENDPOINT_URL"])


def list_shards(stream: str) -> Iterator[dict[str, Any]]:
    start: dict[str, str] = {}
    while True:
        page = streams.describe_stream(StreamArn=stream, **start)["StreamDescription"]
        yield from page["Shards"]
        if "LastEvaluatedShardId" not in page:
            return
        start = {"ExclusiveStartShardId": page["LastEvaluatedShardId"]}


def follow(stream: str) -> Iterator[dict[str, Any]]:
    """Yields every record for ever. A shard is read after its parent, to keep each item's order."""
    iterators: dict[str, str] = {}
    finished: set[str] = set()
    while True:
        parents = {shard["ShardId"]: shard.get("ParentShardId") for shard in list_shards(stream)}
        unfinished = parents.keys() - finished
        for shard in sorted(unfinished):
            if parents[shard] in unfinished:
                continue
            if shard not in iterators:
                iterators[shard] = streams.get_shard_iterator(
                    StreamArn=stream, ShardId=shard, ShardIteratorType="TRIM_HORIZON"
                )["ShardIterator"]
            page = streams.get_records(ShardIterator=iterators.pop(shard))
            yield from page["Records"]
            if "NextShardIterator" in page:
                iterators[shard] = page["NextShardIterator"]
            else:
                finished.add(shard)
        time.sleep(0.25)


def score(player: str, points: int) -> dict[str, Any]:
    return {
        "TableName": TABLE,
        "Key": {"player": {"S": player}},
        "UpdateExpression": "ADD points :points",
        "ExpressionAttributeValues": {":points": {"N": str(points)}},
    }


def main() -> None:
    table = db.create_table(
        TableName=TABLE,
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": "player", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "player", "AttributeType": "S"}],
        StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_IMAGE"},
    )["TableDescription"]
    db.get_waiter("table_exists").wait(TableName=TABLE)

    # Six changes: three inserts, two modifications and a removal.
    for player in ("ada", "edsger", "grace"):
        db.update_item(**score(player, 10))
    db.transact_write_items(
        TransactItems=[{"Update": score("ada", -3)}, {"Update": score("grace", 3)}]
    )
    db.delete_item(TableName=TABLE, Key={"player": {"S": "edsger"}})

    copy: dict[str, int] = {}
    for record in itertools.islice(follow(table["LatestStreamArn"]), 6):
        player = record["dynamodb"]["Keys"]["player"]["S"]
        if record["eventName"] == "REMOVE":
            del copy[player]
        else:
            copy[player] = int(record["dynamodb"]["NewImage"]["points"]["N"])
    print("the copy:", sorted(copy.items()))

    db.delete_table(TableName=TABLE)


if __name__ == "__main__":
    main()
