#!/usr/bin/env python3
"""Flips bits in the log or the store of a stopped node, and checks that no damage is served.

Every item is read after every start. A solo server must answer correctly or stop and say that it
is damaged. A cluster must answer correctly throughout, and a damaged node must come
back by itself and answer correctly for the partitions that it leads.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from server import SUBCOMMANDS, Failure, Json, Server, wait_for
from workload import Workload

FLAGS = ["--cache-mb=8", f"--write-behind-bytes={4 << 20}"]


def flip(folder: Path, count: int, generator: random.Random) -> None:
    """Much of these files is empty space, so only bytes that are not zero are chosen."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    weights = [path.stat().st_size ** 0.5 for path in files]
    while count:
        (path,) = generator.choices(files, weights)
        with path.open("r+b") as file:
            at = file.seek(generator.randrange(path.stat().st_size))
            if byte := file.read(1)[0]:
                file.seek(at)
                file.write(bytes([byte ^ (1 << generator.randrange(8))]))
                count -= 1


def check_solo(server: Server, workload: Workload, part: str) -> str:
    try:
        server.wait_until_serving()
        workload.audit(server)
    except Failure as failure:
        if str(failure).startswith(("lost", "torn", "doubled")):
            raise
        wait_for(f"the server to stop after: {failure}", server.has_stopped, 10)
        if f"the {part} is damaged" not in server.log.read_text():
            raise Failure(f"it did not say why it stopped: {server.log.read_text()}") from failure
        return "stopped and said why"
    return "harmless"


def is_running(node: Json) -> bool:
    return Path("/proc", str(node["pid"])).exists()


def check_cluster(server: Server, workload: Workload, part: str, victim: int) -> str:
    server.wait_until_serving()
    node = server.storage_nodes()[victim]

    def settle_and_audit(has_stopped: bool = False) -> None:
        wait_for("the node", lambda: server.is_healthy() or has_stopped and not is_running(node))
        # Time for it to be handed the partitions that it is preferred for.
        time.sleep(0.5)
        workload.audit(server)

    settle_and_audit(has_stopped=True)
    has_stopped = not is_running(node)
    if has_stopped:
        said = Path(node["log"]).read_text()
        if f"the {part} is damaged" not in said:
            raise Failure(f"{node['name']} did not say why it stopped: {said}")
        with open(node["log"], "a") as log:
            revived = subprocess.Popen(node["argv"], stderr=log, process_group=server.process.pid)
        try:
            settle_and_audit()
        finally:
            revived.kill()
            revived.wait()
    if any(Path(node["data"], aside).exists() for aside in ("store.damaged", "damaged")):
        return "stopped on a read, then rebuilt" if has_stopped else "rebuilt"
    return "harmless"


def run(binary: Path, shape: str, trials: int, seed: int, scratch: Path) -> Counter[str]:
    data, sound, log = scratch / "data", scratch / "sound", scratch / "server.log"
    workload = None
    # Pages from a first life are only read on demand; those from the last are read at the start.
    for goal in (600, 900):
        with Server(binary, shape, data, log, FLAGS) as server:
            server.wait_until_serving()
            workload = load = workload or Workload(server, seed)
            with load.running(server):
                wait_for("transactions", lambda: load.acknowledged() >= goal)
            load.audit(server)
            folders = server.folders()
    shutil.copytree(data, sound)
    outcomes: Counter[str] = Counter()
    generator = random.Random(seed)
    for trial in range(trials):
        shutil.rmtree(data)
        shutil.copytree(sound, data)
        part, victim = ("store", "log")[trial % 2], generator.randrange(len(folders))
        flip(folders[victim] / part, generator.choice([1, 1, 5, 50]), generator)
        with Server(binary, shape, data, log, FLAGS) as server:
            if shape == "solo":
                outcome = check_solo(server, load, part)
            else:
                outcome = check_cluster(server, load, part, victim)
        outcomes[f"{shape}, {part}: {outcome}"] += 1
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sextant", type=Path, help="the binary to test")
    parser.add_argument("--trials", type=int, default=20, help="for each shape")
    parser.add_argument("--shape", choices=list(SUBCOMMANDS), help="by default, both")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for shape in [options.shape] if options.shape else SUBCOMMANDS:
        scratch = Path(tempfile.mkdtemp(prefix="sextant-flip-"))
        try:
            outcomes = run(options.sextant.resolve(), shape, options.trials, options.seed, scratch)
        except Failure as failure:
            print(f"FAILED with --shape {shape} --seed {options.seed}: {failure}\nSee {scratch}")
            return 1
        shutil.rmtree(scratch)
        for outcome, count in sorted(outcomes.items()):
            print(f"{count:8} {outcome}")
    print("No damaged data was served.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
