"""Checks dump, load, export and import against other people's servers, all on loopback.

With --weed it uses SeaweedFS as the S3 store (conda-forge's `seaweedfs`). With --dynoxide it copies
tables from that server and compares them item for item. It needs boto3.
"""

import argparse
import base64
import contextlib
import gzip
import hashlib
import json
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError
from server import ROOT, environment, free_port, running, wait_until

KEY = {"aws_access_key_id": "check", "aws_secret_access_key": "check/Secret"}


def client(service: str, url: str) -> Any:
    return boto3.client(service, endpoint_url=url, region_name="us-east-1", **KEY)


def sextant(binary: Path, url: str, *arguments: str, refusal: str | None = None) -> None:
    variables = {name.upper(): value for name, value in KEY.items()}
    argv = [binary.resolve(), *arguments, "--endpoint", url]
    ran = subprocess.run(argv, env=variables, capture_output=True, text=True, check=False)
    if (ran.returncode == 0) != (refusal is None) or (refusal or "") not in ran.stderr:
        raise AssertionError(f"{arguments}: {ran.stderr}")
    print((ran.stderr + ran.stdout).strip())


@contextlib.contextmanager
def peer(argv: list[str], port: int, folder: Path) -> Iterator[str]:
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(argv, stdout=log, stderr=log, cwd=folder, env=environment("AWS_"))

    def listens() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{argv[0]} ended:\n{(folder / 'log').read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(f"{argv[0]} listens", listens)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def seaweed(binary: Path, folder: Path) -> contextlib.AbstractContextManager[str]:
    key = {"accessKey": KEY["aws_access_key_id"], "secretKey": KEY["aws_secret_access_key"]}
    identity = {"name": "check", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    argv = [str(binary.resolve()), f"-logdir={folder}", "server", f"-dir={folder}"]
    argv += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    argv += ["-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=100MiB"]
    argv += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"]
    argv += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
    argv += [f"-{name}={port}" for name, port in ports.items()]
    return peer(argv, ports["s3.port"], folder)


def with_bytes(value: Any) -> Any:
    """boto3 takes binary values as bytes, where DynamoDB JSON has base64."""
    if value.keys() == {"B"} and isinstance(value["B"], str):
        return {"B": base64.b64decode(value["B"])}
    if value.keys() == {"BS"} and isinstance(value["BS"], list):
        return {"BS": [base64.b64decode(member) for member in value["BS"]]}
    return value


def fill(url: str) -> None:
    """Every value type, and enough that does not compress to need several files and requests."""
    db = client("dynamodb", url)
    db.create_table(
        TableName="things",
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
    )
    with (ROOT / "tests/fixtures/every-type.jsonl").open(encoding="utf-8") as lines:
        items = [json.loads(line, object_hook=with_bytes) for line in lines]
    for number in range(2000):
        noise = hashlib.shake_128(str(number).encode()).digest(9000)
        items.append({"id": {"S": str(number)}, "noise": {"B": noise}})
    for start in range(0, len(items), 25):
        puts = [{"PutRequest": {"Item": item}} for item in items[start : start + 25]]
        if db.batch_write_item(RequestItems={"things": puts})["UnprocessedItems"]:
            raise RuntimeError("the server left items unprocessed")


def contents(url: str, table: str) -> dict[str, Any]:
    pages = client("dynamodb", url).get_paginator("scan").paginate(TableName=table, ConsistentRead=True)
    items = {item["id"]["S"]: item for page in pages for item in page["Items"]}
    for value in (value for item in items.values() for value in item.values()):
        for kind in value.keys() & {"SS", "NS", "BS"}:
            value[kind] = sorted(value[kind])
    return items


def compare(what: str, original: dict[str, Any], copy: dict[str, Any]) -> None:
    differing = [key for key in original.keys() | copy.keys() if original.get(key) != copy.get(key)]
    if differing or not original:
        raise AssertionError(f"{what}: {len(differing)} items differ, such as {differing[:5]}")
    print(f"ok: {what} matches in all {len(original)} items")


def check_s3(binary: Path, weed: Path, folder: Path) -> None:
    with seaweed(weed, folder) as url, running(binary, "serve") as old, running(binary, "serve") as new:
        s3, store = client("s3", url), f"--s3-endpoint={url}"

        def makes_bucket() -> bool:
            with contextlib.suppress(BotoCoreError, ClientError):
                return bool(s3.create_bucket(Bucket="vault"))
            return False

        wait_until("the store makes a bucket", makes_bucket, pause_seconds=0.5)
        fill(old.url)
        original, dump = contents(old.url, "things"), "s3://vault/night ly/é"
        wrong_key = ["--s3-access-key=check", "--s3-secret-key=wrong"]
        sextant(binary, old.url, "dump", dump, store, *wrong_key, refusal="SignatureDoesNotMatch")
        sextant(binary, old.url, "dump", dump, store)
        sextant(binary, old.url, "dump", dump, store, refusal="already holds a dump")
        sextant(binary, old.url, "dump", dump, store, "--replace")
        sextant(binary, new.url, "load", dump, store)
        compare("the dump", original, contents(new.url, "things"))

        keys = [file["Key"] for file in s3.list_objects_v2(Bucket="vault")["Contents"]]
        data_key = next(key for key in keys if key.endswith(".gz"))
        s3.put_object(Bucket="vault", Key=data_key, Body=gzip.compress(b""))
        sextant(binary, new.url, "load", dump, store, "--replace", refusal="is damaged")

        sextant(binary, old.url, "export", "s3://vault/out", store, "--table=things")
        sextant(binary, new.url, "import", "s3://vault/out", store, "--table=exported")
        compare("the export", original, contents(new.url, "exported"))
        check_manifests(s3, len(original))


def check_manifests(s3: Any, items: int) -> None:
    """Follows the export's keys as a reader of Amazon's layout would."""

    def read(key: str) -> bytes:
        return bytes(s3.get_object(Bucket="vault", Key=key)["Body"].read())

    keys = [file["Key"] for file in s3.list_objects_v2(Bucket="vault", Prefix="out/")["Contents"]]
    summary = json.loads(read(next(key for key in keys if key.endswith("manifest-summary.json"))))
    lines = []
    for listed in map(json.loads, read(summary["manifestFilesS3Key"]).splitlines()):
        packed = read(listed["dataFileS3Key"])
        if base64.b64decode(listed["md5Checksum"]) != hashlib.md5(packed).digest():
            raise AssertionError(f"wrong checksum: {listed}")
        lines += [json.loads(line)["Item"] for line in gzip.decompress(packed).splitlines()]
    if not len(lines) == summary["itemCount"] == items:
        raise AssertionError(f"{len(lines)} lines for {items} items: {summary}")
    print("ok: the export's manifests lead to all its items")


def check_copy(binary: Path, dynoxide: Path, folder: Path) -> None:
    port = free_port()
    argv = [str(dynoxide.resolve()), "--host", "127.0.0.1", "--port", str(port), "--db-path", "db"]
    with peer(argv, port, folder) as url, running(binary, "serve") as new:
        fill(url)
        sextant(binary, new.url, "import", "--from", url)
        compare("the copy", contents(url, "things"), contents(new.url, "things"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/sextant")
    parser.add_argument("--weed", type=Path)
    parser.add_argument("--dynoxide", type=Path)
    flags = parser.parse_args()
    if not (flags.weed or flags.dynoxide):
        parser.error("give --weed, --dynoxide or both")
    for check, other in ((check_s3, flags.weed), (check_copy, flags.dynoxide)):
        if other:
            with tempfile.TemporaryDirectory(prefix="sextant-") as folder:
                check(flags.binary, other, Path(folder))


if __name__ == "__main__":
    main()
