"""Times `sextant import` into a running solo server, and Dynoxide's offline import of the same file.

Each time is that of the whole command. Give it release builds and an idle Linux machine.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from server import ROOT, environment, running

TABLE = {
    "TableName": "things",
    "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
    "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
}


def write_items(path: Path, count: int) -> None:
    """Each has 900 bytes by DynamoDB's rules, give or take two. The keys are in no order."""
    chance = random.Random(1)
    path.parent.mkdir(parents=True)
    with path.open("w") as file:
        for number in range(count):
            key, text = chance.randbytes(16).hex(), chance.randbytes(427).hex()
            attributes = f'"id":{{"S":"{key}"}},"number":{{"N":"{number}"}},"t":{{"S":"{text}"}}'
            file.write(f'{{"Item":{{{attributes}}}}}\n')
        file.flush()
        os.fsync(file.fileno())


def timed(name: str, argv: list[str | Path], items: int) -> float:
    with tempfile.TemporaryFile() as log:
        start = time.monotonic()
        process = subprocess.Popen(argv, stdout=log, stderr=log, env=environment(without="SEXTANT_"))
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - start, status
        if status != 0:
            log.seek(0)
            raise RuntimeError(log.read().decode())
    cpu, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"{name}: {seconds:.1f} s, {items / seconds:,.0f} a second, {cpu:.1f} s of CPU, {megabytes:.0f} MB")
    return items / seconds


def time_sextant(binary: Path, folder: Path, items: int) -> float:
    with running(binary, "serve") as server:
        command = ["import", folder / "export", "--table=things", "--key=id:S"]
        rate = timed("Sextant", [binary.resolve(), *command, "--endpoint", server.url], items)
        if (count := server.call("DescribeTable", TableName="things")["Table"]["ItemCount"]) != items:
            raise RuntimeError(f"the table has {count} items")
    return rate


def time_dynoxide(binary: Path, folder: Path, items: int) -> float:
    (folder / "schema.json").write_text(json.dumps([{"Table": TABLE}]))
    with tempfile.TemporaryDirectory(prefix="sextant-") as output:
        flags = ["--source", folder / "export", "--schema", folder / "schema.json"]
        return timed("Dynoxide", [binary.resolve(), "import", *flags, "--output", f"{output}/db"], items)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/sextant")
    parser.add_argument("--dynoxide", type=Path)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="sextant-") as name:
        folder, ours, theirs = Path(name), [], []
        write_items(folder / "export/things/data/0.json", flags.items)
        for _ in range(flags.rounds):
            ours.append(time_sextant(flags.binary, folder, flags.items))
            if flags.dynoxide:
                theirs.append(time_dynoxide(flags.dynoxide, folder, flags.items))
    if theirs:
        print(f"Sextant's median is {statistics.median(ours) / statistics.median(theirs):.2f} times Dynoxide's")


if __name__ == "__main__":
    main()
