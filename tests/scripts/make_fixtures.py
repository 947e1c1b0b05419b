"""Writes tests/fixtures/NAME: a data folder and a dump that every later release must open.

Run it with a new name whenever a stored format gains something, and keep the older fixtures.
expected.json is written from what was put in, not from what the server answers.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from server import ROOT, Server, environment, running, wait_until

FIXTURES = ROOT / "tests/fixtures"
EVERY_TYPE = [json.loads(line) for line in (FIXTURES / "every-type.jsonl").open(encoding="utf-8")]
Item = dict[str, Any]


def row(name: str, text: str) -> Item:
    return {"id": {"S": name}, "text": {"S": text}, "until": {"N": "99999999999"}}


def put(server: Server, items: dict[str, Item], item: Item) -> None:
    server.call("PutItem", TableName="things", Item=item)
    items[item["id"]["S"]] = item


def fill_store(server: Server, items: dict[str, Item]) -> dict[str, Any]:
    """Answers with a backup and its items."""
    server.call(
        "CreateTable",
        TableName="things",
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("id", "text")],
        GlobalSecondaryIndexes=[
            {
                "IndexName": "by-text",
                "KeySchema": [{"AttributeName": "text", "KeyType": "HASH"}],
                "Projection": {"ProjectionType": "ALL"},
            }
        ],
        StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"},
        Tags=[{"Key": "team", "Value": "books"}],
    )
    expiry = {"Enabled": True, "AttributeName": "until"}
    server.call("UpdateTimeToLive", TableName="things", TimeToLiveSpecification=expiry)
    recovery = {"PointInTimeRecoveryEnabled": True}
    server.call("UpdateContinuousBackups", TableName="things", PointInTimeRecoverySpecification=recovery)
    # A value this large is stored in parts.
    large = {"id": {"S": "large"}, "filler": {"S": "0123456789" * 2000}}
    for item in [*EVERY_TYPE, large, row("changed", "before"), row("deleted", "before")]:
        put(server, items, item)
    arn = server.call("CreateBackup", TableName="things", BackupName="kept")["BackupDetails"]["BackupArn"]

    def is_available() -> bool:
        details = server.call("DescribeBackup", BackupArn=arn)["BackupDescription"]["BackupDetails"]
        return bool(details["BackupStatus"] == "AVAILABLE")

    wait_until("the backup is available", is_available)
    backup = {"arn": arn, "items": list(items.values())}
    # More writes, so that checkpoints take in all the above.
    for _ in range(50):
        put(server, items, large)
    return backup


def fill_log(server: Server, items: dict[str, Item]) -> dict[str, Any]:
    """Answers with a transaction that must not be applied a second time."""
    put(server, items, row("changed", "after"))
    put(server, items, row("added", "after"))
    server.call("DeleteItem", TableName="things", Key={"id": items.pop("deleted")["id"]})
    update = {
        "TableName": "things",
        "Key": {"id": {"S": "counter"}},
        "UpdateExpression": "ADD n :one",
        "ExpressionAttributeValues": {":one": {"N": "1"}},
    }
    transaction = {"ClientRequestToken": "kept", "TransactItems": [{"Update": update}]}
    server.call("TransactWriteItems", **transaction)
    items["counter"] = {"id": {"S": "counter"}, "n": {"N": "1"}}
    return transaction


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/sextant")
    parser.add_argument("--replace", action="store_true", help="only for a format never released")
    parser.add_argument("name", help="such as format-1")
    flags = parser.parse_args()
    destination = FIXTURES / flags.name
    if destination.parent != FIXTURES or not flags.name.startswith("format-"):
        parser.error("the name must begin with format-")
    if destination.exists() and not flags.replace:
        parser.error(f"{destination} exists")

    items: dict[str, Item] = {}
    with tempfile.TemporaryDirectory(prefix="sextant-") as folder:
        data, made = Path(folder, "data"), Path(folder, "made")
        with running(flags.binary, "serve", data=data, flags=["--write-behind-bytes=1024"]) as server:
            backup = fill_store(server, items)
        with running(flags.binary, "serve", data=data) as server:
            transaction = fill_log(server, items)
            dump = [flags.binary, "dump", made / "dump", "--endpoint", server.url]
            subprocess.run(dump, check=True, env=environment(without="SEXTANT_"))
            os.kill(server.pid, signal.SIGKILL)
        stored = b"".join(path.read_bytes() for path in data.glob("store/*") if path.is_file())
        if b"types-0" not in stored or b"counter" in stored:
            raise RuntimeError("the first writes must be in the store, and the last only in the log")
        with tarfile.open(made / "data.tar.gz", "w:gz") as archive:
            archive.add(data, "data", filter=anonymous)
        expected = {"items": list(items.values()), "backup": backup, "transaction": transaction}
        (made / "expected.json").write_text(json.dumps(expected) + "\n")
        shutil.rmtree(destination, ignore_errors=True)
        shutil.copytree(made, destination)
    print(f"wrote {destination}")


if __name__ == "__main__":
    main()
