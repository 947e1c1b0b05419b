#!/usr/bin/env python3
"""Runs faults against a real cluster in containers, while the load test checks what clients see.

Each round has a new cluster, and deals the faults in shuffled decks. It always finishes the first
deck, so even a short round has every fault. It needs Linux, root, Docker, nft and nsenter.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cluster import NODES, STORAGE, Cluster, Shape
from faults import FAULTS, RECOVERY_SECONDS, Finding, Nemesis

# The load test is told to stop when the faults are over. This only bounds one that was orphaned.
SPARE_SECONDS = 900
CHECK_SECONDS = 300
# Rare paths, by the words that storage nodes log when they take them.
LOGGED = {
    "damaged stores set aside": "will be rebuilt",
    "damaged logs set aside": "sets its data aside",
    "snapshots taken in": "installed a snapshot",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--image", default="sextant", help="the image to test")
    parser.add_argument("--loadtest", default="sextant-loadtest", help="the load test's program")
    parser.add_argument("--seconds", type=float, default=180, help="the least length of a round")
    parser.add_argument("--rounds", type=int, default=1, help="each takes the next seed")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="chooses shapes and faults")
    parser.add_argument("--rate", type=float, default=100, help="calls a second")
    parser.add_argument("--hold", type=float, default=7, help="the most seconds that a fault is held")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[fault.__name__ for fault in FAULTS],
        metavar="FAULT",
        help="these faults alone",
    )
    parser.add_argument("--out", type=Path, default=Path("target/faults"), help="for histories and logs")
    options = parser.parse_args()
    missing = [tool for tool in ("docker", "nft", "nsenter", options.loadtest) if not shutil.which(tool)]
    if missing:
        parser.error(f"cannot find {', '.join(missing)}")
    if os.geteuid() != 0:
        parser.error("it must run as root, to mount disks and cut links")
    if options.rounds < 1 or min(options.seconds, options.rate, options.hold) <= 0:
        parser.error("--rounds, --seconds, --rate and --hold must be above zero")
    return options


def start_load(
    options: argparse.Namespace, cluster: Cluster, seed: int, out: Path, cleanup: ExitStack
) -> subprocess.Popen[bytes]:
    command = [
        options.loadtest,
        "--endpoint",
        cluster.endpoints(),
        "--verify",
        "--history",
        out / "history.json",
    ]
    command += [
        "--workload",
        "transfer",
        "--keys",
        1000,
        "--hot-items",
        5,
        "--connections",
        48,
        "--seed",
        seed,
        "--json",
    ]
    command += [
        "--rate",
        options.rate,
        "--burst",
        16,
        "--timeout",
        6,
        "--seconds",
        options.seconds + SPARE_SECONDS,
    ]
    with (out / "report.json").open("w") as report, (out / "loadtest.log").open("w") as log:
        environment = {"PATH": os.environ["PATH"]} | cluster.client_environment()
        load = subprocess.Popen([str(word) for word in command], stdout=report, stderr=log, env=environment)
    cleanup.callback(load.wait)
    cleanup.callback(load.kill)
    while "Recording" not in (said := (out / "loadtest.log").read_text()):
        if load.poll() is not None:
            raise Finding(f"the load test could not start: {said}")
        time.sleep(0.1)
    # It opens all its connections before the first call, and gives up if one is refused.
    time.sleep(2)
    return load


def is_drained(status: dict[str, Any]) -> bool:
    return not any(
        partition["marks"] or partition["unfinished_transactions"] for partition in status["partitions"]
    )


def play(options: argparse.Namespace, nemesis: Nemesis, load: subprocess.Popen[bytes], seed: int) -> None:
    faults = [fault for fault in FAULTS if not options.only or fault.__name__ in options.only]
    # Apart from the faults' own choices, which depend on who leads, so that a seed fixes the order.
    dealer = random.Random(seed)
    end, deck, dealt = time.monotonic() + options.seconds, faults[:0], 0
    while dealt < len(faults) or time.monotonic() < end:
        if load.poll() is not None:
            raise Finding("the load test ended before the faults did")
        deck = deck or dealer.sample(faults, len(faults))
        nemesis.strike(deck.pop())
        dealt += 1
        time.sleep(dealer.uniform(0, options.hold / 4))


def finish(nemesis: Nemesis, load: subprocess.Popen[bytes], out: Path) -> None:
    load.send_signal(signal.SIGINT)
    try:
        load.wait(CHECK_SECONDS)
    except subprocess.TimeoutExpired:
        raise Finding(f"the load test did not finish its check in {CHECK_SECONDS} s") from None
    text = (out / "report.json").read_text()
    if not text:
        raise Finding(f"the load test failed: {(out / 'loadtest.log').read_text()}")
    report = json.loads(text)
    checked = report["verification"]
    nemesis.counts.update(
        {f"attempts that failed: {cause}": count for cause, count in report["failures"].items()}
    )
    nemesis.counts["seconds under load"] += round(report["seconds"])
    nemesis.counts["calls that succeeded"] += report["committed"]
    nemesis.counts["calls checked"] += checked["append_calls"] + checked["mixed_calls"]
    nemesis.counts["checked writes with no clear answer"] += checked["unknown_calls"]
    nemesis.counts["small histories searched"] += checked["small_histories"]
    if load.returncode != 0:
        raise Finding("\n".join([f"audit: {report['audit']}", *checked["anomalies"], *checked["undecided"]]))


def run_round(options: argparse.Namespace, seed: int, counts: Counter[str]) -> list[str]:
    """Returns what was found."""
    out = options.out / f"seed-{seed}"
    out.mkdir(parents=True, exist_ok=True)
    choose = random.Random(seed).choice
    # Checkpoints are small, so that a node which is away for seconds needs a snapshot.
    shape = Shape(
        choose([3, 12]),
        choose(["wait", "wait", "cancel"]),
        choose([64, 256]) << 10,
        choose([128, 1024]) << 10,
    )
    print(f"seed {seed}: {shape}", flush=True)
    findings: list[str] = []
    with ExitStack() as cleanup:
        cluster = Cluster(options.image, shape, cleanup)
        nemesis = Nemesis(cluster, seed, options.hold, cleanup.enter_context((out / "faults.log").open("w")))
        cluster.docker("start", NODES)
        try:
            nemesis.recover()
            load = start_load(options, cluster, seed, out, cleanup)
            try:
                play(options, nemesis, load, seed)
            except Finding as finding:
                # The history up to here is still worth checking.
                findings.append(str(finding))
                print(f"seed {seed}: {finding}", flush=True)
            finish(nemesis, load, out)
            if not findings:
                nemesis.note(
                    f"waiting up to {RECOVERY_SECONDS} s for every mark and ledger record to be finished"
                )
                nemesis.recover(also=is_drained)
        except Finding as finding:
            findings.append(str(finding))
            print(f"seed {seed}: {finding}", flush=True)
        finally:
            for node in NODES:
                log = cluster.log(node)
                (out / f"{node}.log").write_text(log)
                counts.update({name: log.count(words) for name, words in LOGGED.items()})
        if findings:
            cluster.docker("kill", STORAGE, check=False)
            shutil.make_archive(str(out / "disks"), "gztar", cluster.folder / "disks")
        counts.update(nemesis.counts)
    print(f"seed {seed}: {'FAILED; see ' + str(out) if findings else 'passed'}", flush=True)
    return findings


def main() -> int:
    options = parse_options()
    # As an exception, so that the containers and mounts are removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    counts: Counter[str] = Counter()
    failed = sum(bool(run_round(options, options.seed + number, counts)) for number in range(options.rounds))
    for name, count in sorted(counts.items()):
        print(f"{count:>9,}  {name}")
    print(f"faults: {options.rounds - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
