"""Fills a table and deletes it, again and again, and shows what the data folder takes on disk.

It fails unless the space comes back: the store must end no larger than twice one table.
"""

import argparse
import random
import sys
import time
from pathlib import Path

from server import Server, running

ITEM_BYTES = 4000
BATCH_ITEMS = 25


def megabytes(server: Server, folder: str) -> float:
    """Of the node on which that folder is largest."""
    sizes = (
        sum(path.stat().st_blocks for path in root.rglob("*"))
        for root in server.data.rglob(folder)
        if root.is_dir()
    )
    return max(sizes) * 512 / 1e6


def fill(server: Server, table: str, size_megabytes: int) -> None:
    server.create_table(table)
    payload = {"S": random.Random(1).randbytes(ITEM_BYTES // 2).hex()}
    for first in range(0, size_megabytes * 1_000_000 // ITEM_BYTES, BATCH_ITEMS):
        keys = range(first, first + BATCH_ITEMS)
        left = {table: [{"PutRequest": {"Item": {"id": {"S": str(key)}, "v": payload}}} for key in keys]}
        while left:
            left = server.call("BatchWriteItem", RequestItems=left)["UnprocessedItems"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sextant", type=Path, help="the binary to measure")
    parser.add_argument("--command", choices=["serve", "cluster"], default="serve")
    parser.add_argument("--megabytes", type=int, default=300, help="the size of each table")
    parser.add_argument("--tables", type=int, default=4)
    parser.add_argument("--rest-seconds", type=float, default=20, help="the wait after a deletion")
    flags = parser.parse_args()

    with running(flags.sextant, flags.command) as server:
        for number in range(1, flags.tables + 1):
            fill(server, "passing", flags.megabytes)
            full = megabytes(server, "store")
            server.call("DeleteTable", TableName="passing")
            time.sleep(flags.rest_seconds)
            store, log = megabytes(server, "store"), megabytes(server, "log")
            print(f"table {number}: store {full:.0f} MB, then {store:.0f} MB; log {log:.0f} MB", flush=True)
    sys.exit(store > 2 * flags.megabytes)


if __name__ == "__main__":
    main()
