#!/usr/bin/env python3
"""Sends the same seeded requests to Sextant and to Dynoxide, and reports how their answers differ.

Both servers must be empty, listen on loopback and accept any credentials. After each write the
items that it names are read back from both, and made equal again if they are not, so that one
difference does not cause others. The run fails on any difference that known.py does not explain.
"""

import argparse
import http.client
import json
import re
import select
import sys
from collections import Counter
from collections.abc import Iterator
from random import Random

from compare import Difference, canonical, differences, promised, summary, text
from generate import KEYS, Json, Requests, table_definition
from known import explain
from spoil import places, spoil

WRITES = ("PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem", "TransactWriteItems")
WRITES += ("ExecuteStatement", "BatchExecuteStatement", "ExecuteTransaction")
HEADERS = {
    "Content-Type": "application/x-amz-json-1.0",
    "X-Amz-Date": "20260101T000000Z",
    "Authorization": "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/dynamodb/aws4_request, "
    "SignedHeaders=host, Signature=0",
}


class Servers:
    def __init__(self, ports: list[int]) -> None:
        self.connections = [http.client.HTTPConnection("127.0.0.1", port, timeout=60) for port in ports]

    def call(self, operation: str, request: Json) -> list[Json]:
        body, headers = json.dumps(request).encode(), HEADERS | {"X-Amz-Target": f"DynamoDB_20120810.{operation}"}
        for connection in self.connections:
            # Only a connection that its server has closed for idleness has anything to read.
            if connection.sock and select.select([connection.sock], [], [], 0)[0]:
                connection.close()
            connection.request("POST", "/", body, headers)
        return [json.loads(connection.getresponse().read() or "{}") for connection in self.connections]

    def must(self, operation: str, request: Json) -> list[Json]:
        replies = self.call(operation, request)
        if any("__type" in reply for reply in replies):
            sys.exit(f"{operation} {text(request)} failed: {replies}")
        return replies

    def unequal_items(self) -> Iterator[tuple[str, Json]]:
        for table in KEYS:
            replies = self.must("Scan", {"TableName": table, "ConsistentRead": True})
            ours, theirs = ({text(canonical(item)) for item in reply["Items"]} for reply in replies)
            for item in map(json.loads, sorted(ours ^ theirs)):
                yield table, {name: item[name] for name in KEYS[table]}

    def reconcile(self, table: str, key: Json) -> tuple[str, str] | None:
        """Says how the servers' items differ, and deletes the item if they do."""
        replies = self.call("GetItem", {"TableName": table, "Key": key, "ConsistentRead": True})
        ours, theirs = (text(canonical(reply.get("Item"))) for reply in replies)
        if ours == theirs:
            return None
        self.call("DeleteItem", {"TableName": table, "Key": key})
        return ours, theirs


def named_items(request: Json) -> Iterator[tuple[str, Json]]:
    batches = request.get("RequestItems")
    for batch, part in batches.items() if batches else [(None, request)]:
        for node, member in places(part):
            table = batch or (node.get("TableName") if member in ("Item", "Key") else None)
            if member in ("Item", "Key") and isinstance(node[member], dict) and table in list(KEYS):
                yield table, {name: node[member].get(name) for name in KEYS[table]}


def exchange(servers: Servers, operation: str, request: Json) -> tuple[str, list[tuple[str, str, str]]]:
    """Sextant's kind of outcome, and the differences."""
    ours, theirs = (promised(operation, request, reply) for reply in servers.call(operation, request))
    found, outcomes = list(differences(ours, theirs)), [summary(ours), summary(theirs)]
    if operation == "CreateTable" and "success" in outcomes:
        servers.call("DeleteTable", {"TableName": request["TableName"]})
    if operation in WRITES and "success" in outcomes:
        items = servers.unequal_items() if "Execute" in operation else named_items(request)
        stored = [servers.reconcile(table, key) for table, key in items]
        if not found:
            found = [("stored item", *items) for items in stored if items]
    return outcomes[0].split(":")[0], found


def kind_of(difference: Difference) -> str:
    def shape(message: str) -> str:
        return re.sub(r"(?s)'.*?'|\".*?\"|\[.*?\]|\{.*?\}|\d+|(?<=: )\S{1,6}(?=,|$)", "_", message)[:200]

    if difference.where == "outcome":
        return f"{shape(difference.ours)} / {shape(difference.theirs)}"
    return f"{difference.operation} {difference.where}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sextant_port", type=int)
    parser.add_argument("dynoxide_port", type=int)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--spoiled", type=float, default=0.4, help="the share of requests with a mistake")
    parser.add_argument("--save", type=argparse.FileType("w"), help="writes every difference as a line of JSON")
    options = parser.parse_args()

    servers, random = Servers([options.sextant_port, options.dynoxide_port]), Random(options.seed)
    for table in KEYS:
        servers.must("CreateTable", table_definition(table, table))
    outcomes: Counter[str] = Counter()
    explained: Counter[str] = Counter()
    unexplained: dict[str, list[Difference]] = {}
    same = 0
    for _ in range(options.requests):
        operation, request = Requests(random).any()
        mistake, request = spoil(random, request) if random.random() < options.spoiled else ("", request)
        outcome, found = exchange(servers, operation, request)
        outcomes[outcome] += 1
        same += not found
        for difference in (Difference(operation, request, mistake, *parts) for parts in found):
            if options.save:
                print(json.dumps(vars(difference)), file=options.save)
            if reason := explain(difference):
                explained[reason] += 1
            else:
                unexplained.setdefault(kind_of(difference), []).append(difference)
    for table in KEYS:
        servers.must("DeleteTable", {"TableName": table})

    for cases in sorted(unexplained.values(), key=len, reverse=True):
        case = min(cases, key=lambda case: len(text(case.request)))
        print(f"UNEXPLAINED {len(cases)} times: {case.where} of {case.operation} {text(case.request)[:2000]}")
        print(f"  Sextant:  {case.ours[:2000]}\n  Dynoxide: {case.theirs[:2000]}")
    for reason, count in explained.most_common():
        print(f"{count:6} {reason}")
    print("Sextant answered:", ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    print(f"{options.requests} requests, {same} answered alike, {sum(map(len, unexplained.values()))} differences unexplained")
    return bool(unexplained)


if __name__ == "__main__":
    sys.exit(main())
