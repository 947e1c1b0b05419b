"""Reduces a reply to what DynamoDB's API promises of it, so that two servers' can be compared."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from generate import Json

# What tells one server or one moment from another.
INCIDENTAL = {"TableId", "TableArn", "IndexArn", "CreationDateTime", "LatestStreamArn", "LatestStreamLabel"}
# Lists in no particular order.
UNORDERED = {"SS", "NS", "BS", "AttributeDefinitions", "ConsumedCapacity"}


@dataclass(frozen=True)
class Difference:
    operation: str
    request: Json
    mistake: str
    where: str
    ours: str
    theirs: str


def text(node: Json) -> str:
    return json.dumps(node, sort_keys=True, ensure_ascii=False)


def canonical(node: Json, name: str = "") -> Json:
    if isinstance(node, dict):
        return {key: canonical(member, key) for key, member in node.items() if key not in INCIDENTAL}
    if isinstance(node, list):
        members = [canonical(member) for member in node]
        return sorted(members, key=text) if name in UNORDERED else members
    return node


def promised(operation: str, request: Json, reply: Json) -> Json:
    """Which items a page has is up to the server, if their order is and the page is not all."""
    reply = canonical(reply)
    if "__type" in reply:
        message = reply.pop("message", None) or reply.pop("Message", "")
        # Broken constraints are listed in no particular order.
        opening, detected, constraints = message.partition(" errors detected: ")
        message = opening + detected + "; ".join(sorted(constraints.split("; ")))
        return reply | {"__type": reply["__type"].split("#")[-1], "error": message}
    if operation == "Scan" or (operation == "Query" and "IndexName" in request):
        if "ExclusiveStartKey" in request or request.get("TotalSegments", 1) > 1:
            return {}
        if "LastEvaluatedKey" in reply or reply["ScannedCount"] == request.get("Limit"):
            return {"ScannedCount": reply["ScannedCount"], "LastEvaluatedKey": "LastEvaluatedKey" in reply}
        reply.get("Items", []).sort(key=text)
    if operation == "ExecuteStatement":
        reply.get("Items", []).sort(key=text)
    if operation in ("BatchGetItem", "BatchWriteItem", "TransactWriteItems"):
        for items in (reply.get("Responses") or reply.get("ItemCollectionMetrics") or {}).values():
            items.sort(key=text)
    return reply


def summary(reply: Json) -> str:
    if "__type" not in reply:
        return "success"
    reasons = [reason["Message"] for reason in reply.get("CancellationReasons", []) if "Message" in reason]
    return " | ".join([f"{reply['__type']}: {reply['error']}", *reasons])


def as_reply(entry: Json) -> Json:
    """An entry of a batch of statements, as if it had been sent alone."""
    error = entry.get("Error")
    return {"__type": error["Code"].replace("Error", "Exception"), "error": error.get("Message")} if error else entry


def differences(ours: Json, theirs: Json, where: str = "") -> Iterator[tuple[str, str, str]]:
    """Each member of a reply that differs, or else the outcome. Descriptions are taken apart."""
    if not where and summary(ours) != summary(theirs):
        yield "outcome", summary(ours), summary(theirs)
        return
    for key in sorted(ours.keys() | theirs.keys()):
        mine, other = ours.get(key), theirs.get(key)
        if mine == other:
            continue
        if key.endswith("SecondaryIndexes") and mine and other and len(mine) == len(other):
            for pair in zip(mine, other):
                yield from differences(*pair, f"{where}{key}.")
        elif key == "Responses" and "Error" in text([mine, other]) and len(mine) == len(other):
            for pair in zip(mine, other):
                yield from differences(*map(as_reply, pair))
        elif key in ("Table", "TableDescription") and mine and other:
            yield from differences(mine, other, "Table.")
        else:
            yield where + key, text(mine), text(other)
