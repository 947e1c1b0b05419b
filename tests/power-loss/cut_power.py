#!/usr/bin/env python3
"""Cuts the power under a loaded server, and checks that nothing is lost, torn or doubled.

Needs root and a loop device. Each data folder lives through a series of cuts. The first comes
before any checkpoint, and the others by turns during one and just after one.
"""

import argparse
import contextlib
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from loop_disk import LoopDisk, keep_mounts_private
from server import SUBCOMMANDS, Failure, Server, wait_for
from workload import Workload

# With a small cache, reads after a restart go to sled's files.
FLAGS = {
    "before": [],
    "during": ["--cache-mb=8", f"--write-behind-bytes={1 << 20}", f"--log-bytes={4 << 20}"],
    "after": ["--cache-mb=8", f"--write-behind-bytes={6 << 20}"],
}


def last_store_write(server: Server) -> int:
    return max((folder / "store/db").stat().st_mtime_ns for folder in server.folders())


def await_moment(phase: str, server: Server, workload: Workload, generator: random.Random) -> None:
    goal = workload.acknowledged() + generator.randrange(20, 150 if phase == "before" else 600)
    wait_for("transactions", lambda: workload.acknowledged() >= goal)
    if phase == "before":
        return
    written = last_store_write(server)
    deadline = time.monotonic() + 60
    while last_store_write(server) == written:
        if time.monotonic() > deadline:
            raise Failure("no checkpoint came")
        time.sleep(0.001)
    if phase == "during":
        time.sleep(generator.uniform(0, 0.01))
    else:
        wait_for("a checkpoint to end", lambda: time.time_ns() - last_store_write(server) > 1e8)


def live_through_cuts(
    binary: Path, shape: str, cuts: int, seed: int, scratch: Path, tally: Counter[str]
) -> None:
    generator = random.Random(seed)
    phases = ["before"] + [("during", "during", "after")[cut % 3] for cut in range(cuts - 1)]
    disk = LoopDisk(scratch)
    data, workload = disk.root / "data", None
    try:
        for phase in [*phases, None]:
            disk.mount()
            flags = FLAGS[phase or "after"]
            with Server(binary, shape, data, scratch / "server.log", flags) as server:
                server.wait_until_serving()
                if shape == "cluster":
                    wait_for("every replica", server.is_healthy)
                # A cluster could hide it, but a power cut alone must never damage a store.
                if damaged := list(data.glob("**/store.damaged")):
                    raise Failure(f"a cut damaged {damaged[0]}")
                workload = workload or Workload(server, seed)
                workload.audit(server)
                if phase is None:
                    tally["transactions"] += workload.acknowledged()
                    return
                with workload.running(server):
                    try:
                        await_moment(phase, server, workload, generator)
                        disk.cut_power()
                    finally:
                        server.kill()
            disk.unmount()
            tally[f"{shape} cuts {phase} a checkpoint"] += 1
            print(f"seed {seed}: {shape} cut {phase}, {workload.acknowledged()} acknowledged")
    except Failure:
        with contextlib.suppress(OSError):
            shutil.copytree(data / "logs", scratch / "logs")
        raise
    finally:
        disk.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sextant", type=Path, help="the binary to test")
    parser.add_argument("--cuts", type=int, default=50)
    parser.add_argument("--cuts-per-folder", type=int, default=5)
    parser.add_argument("--shape", choices=list(SUBCOMMANDS), help="by default, both by turns")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("loop devices need root")
    if options.cuts < 1 or options.cuts_per_folder < 1:
        parser.error("there must be at least one cut")
    keep_mounts_private()
    tally: Counter[str] = Counter()
    for seed, done in enumerate(range(0, options.cuts, options.cuts_per_folder), options.seed):
        shape = options.shape or ("cluster", "solo")[seed % 2]
        cuts = min(options.cuts_per_folder, options.cuts - done)
        scratch = Path(tempfile.mkdtemp(prefix="sextant-power-"))
        try:
            live_through_cuts(options.sextant.resolve(), shape, cuts, seed, scratch, tally)
        except Failure as failure:
            print(f"FAILED with --shape {shape} --seed {seed}: {failure}\nLogs are in {scratch}")
            return 1
        shutil.rmtree(scratch)
    for what, count in sorted(tally.items()):
        print(f"{count:8} {what}")
    print("Nothing was lost, torn or doubled.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
