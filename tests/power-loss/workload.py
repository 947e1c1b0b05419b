"""Writers whose every item follows from how many of their transactions committed.

A writer's transaction number n adds one to each of its two counters, and overwrites or deletes one
of its ring of items, with contents that depend only on n. So a lost transaction leaves a counter
too low, a doubled one too high, a torn one leaves them apart, and any old item that the store has
lost or rolled back differs from what the count says it must be.
"""

import contextlib
import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from server import Failure, Json, NoAnswer, Server

TABLE = "power"
WRITERS = 6
RING = 101
# Zero is a delete. The last makes an item just under the limit of 400 KB.
SIZES = [0, 0, 10, 100, 100, 1000, 1000, 1000, 5000, 8100, 20_000, 60_000, 150_000, 409_000]


class Writer:
    def __init__(self, name: str) -> None:
        self.name = name
        self.acknowledged = 0
        self.is_in_doubt = False

    def key(self, suffix: object) -> Json:
        return {"id": {"S": f"{self.name}/{suffix}"}}

    def item(self, number: int) -> Json | None:
        generator = random.Random(f"{self.name}/{number}")
        size = generator.choice(SIZES) if number > 0 else 0
        text = generator.randbytes(size // 2).hex()
        return self.key(number % RING) | {"text": {"S": text}} if size else None

    def transaction(self, number: int) -> Json:
        add = {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}
        actions = [{"Update": {"TableName": TABLE, "Key": self.key(side), **add}} for side in "ab"]
        if item := self.item(number):
            actions.append({"Put": {"TableName": TABLE, "Item": item}})
        else:
            actions.append({"Delete": {"TableName": TABLE, "Key": self.key(number % RING)}})
        return {"TransactItems": actions, "ClientRequestToken": f"{self.name}-{number}"}

    def write_next(self, server: Server) -> None:
        self.is_in_doubt = True
        server.call("TransactWriteItems", self.transaction(self.acknowledged + 1))
        self.is_in_doubt = False
        self.acknowledged += 1

    def read(self, server: Server, suffix: object) -> Json | None:
        request = {"TableName": TABLE, "Key": self.key(suffix), "ConsistentRead": True}
        return server.insist("GetItem", request).get("Item")

    def count(self, server: Server, allowed: set[int]) -> int:
        items = [self.read(server, side) for side in "ab"]
        a, b = (int(item["n"]["N"]) if item else 0 for item in items)
        if a != b or a not in allowed:
            verdict = "torn" if a != b else "lost" if a < min(allowed) else "doubled"
            raise Failure(f"{verdict}: {self.name} counts {a} and {b}, not {sorted(allowed)}")
        return a

    def audit(self, server: Server) -> None:
        count = self.count(server, {self.acknowledged, self.acknowledged + self.is_in_doubt})
        for number in range(count - RING + 1, count + 1):
            if self.read(server, number % RING) != self.item(number):
                raise Failure(f"lost or torn: the item of {self.name}'s transaction {number}")
        # A client would send the one in doubt again. It must count once, and so must a repeat.
        self.acknowledged += self.is_in_doubt
        self.is_in_doubt = False
        if self.acknowledged:
            server.insist("TransactWriteItems", self.transaction(self.acknowledged))
        self.count(server, {self.acknowledged})


class Workload:
    def __init__(self, server: Server, seed: int) -> None:
        self.writers = [Writer(f"s{seed}w{number}") for number in range(WRITERS)]
        table = {
            "TableName": TABLE,
            "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
            "BillingMode": "PAY_PER_REQUEST",
        }
        server.call("CreateTable", table)

    def acknowledged(self) -> int:
        return sum(writer.acknowledged for writer in self.writers)

    @contextlib.contextmanager
    def running(self, server: Server) -> Iterator[None]:
        stop = threading.Event()

        def write(writer: Writer) -> None:
            while not stop.is_set():
                try:
                    writer.write_next(server)
                except NoAnswer:
                    stop.wait(0.05)

        with ThreadPoolExecutor(WRITERS) as pool:
            futures = [pool.submit(write, writer) for writer in self.writers]
            try:
                yield
            finally:
                stop.set()
        for future in futures:
            future.result()

    def audit(self, server: Server) -> None:
        with ThreadPoolExecutor(WRITERS) as pool:
            list(pool.map(lambda writer: writer.audit(server), self.writers))
