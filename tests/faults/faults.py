"""The faults. Each one starts, holds for a while, and undoes itself.

Between faults, `Nemesis.recover` does what an operator's supervisor would: it starts nodes that
stopped, and waits until every replica has caught up. A node may stop by itself only for a reason
that a fault gave it. Any other stop is a finding, and so is a cluster that does not recover.
"""

import random
import shutil
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

from cluster import COORDINATORS, NODES, ROUTERS, STORAGE, ZONES, Cluster

RECOVERY_SECONDS = 90
# A silent leader is replaced within this time. A shorter fault would only be a delay.
ELECTION_SECONDS = 1.5
DISK_FULL = "No space left on device"
STORE_DAMAGED = "the store is damaged"


class Finding(Exception):
    """The cluster did something that it should not have."""


class Nemesis:
    def __init__(self, cluster: Cluster, seed: int, longest_hold: float, journal: TextIO) -> None:
        self.cluster, self.longest_hold, self.journal = cluster, longest_hold, journal
        self.random = random.Random(seed)
        self.counts: Counter[str] = Counter()
        self.leaders: list[str] = []
        # For each node, the last words that would be a right answer to what was done to it.
        self.excuses: dict[str, set[str]] = {node: set() for node in NODES}

    def note(self, text: str) -> None:
        print(f"{datetime.now(UTC):%H:%M:%S.%f} {text}", file=self.journal, flush=True)

    def strike(self, fault: Callable[["Nemesis"], None]) -> None:
        self.note(fault.__name__)
        fault(self)
        self.counts[f"fault: {fault.__name__.replace('_', ' ')}"] += 1
        self.recover()

    def hold(self, what: str) -> None:
        self.note(f"  {what}")
        time.sleep(self.random.uniform(min(ELECTION_SECONDS, self.longest_hold), self.longest_hold))
        self.note("  undoing it")

    def leader(self) -> str:
        return self.random.choice(self.leaders)

    def restart_stopped(self) -> None:
        for node in self.cluster.stopped():
            last_words = "\n".join(self.cluster.log(node, since_start=True).splitlines()[-8:])
            excuse = next((excuse for excuse in sorted(self.excuses[node]) if excuse in last_words), None)
            if excuse is None:
                raise Finding(f"{node} stopped by itself:\n{last_words}")
            self.note(f"  {node} stopped: {excuse}")
            self.counts[f"node stopped: {excuse}"] += 1
            self.cluster.docker("start", [node])

    def recover(self, also: Callable[[dict[str, Any]], bool] = lambda _: True) -> None:
        deadline = time.monotonic() + RECOVERY_SECONDS
        while True:
            self.restart_stopped()
            status = self.cluster.status()
            if status["healthy"] and all(node["up"] for node in status["nodes"]) and also(status):
                self.leaders = [partition["leader"] for partition in status["partitions"]]
                self.note("  healthy")
                return
            if time.monotonic() > deadline:
                raise Finding(
                    f"the cluster did not recover in {RECOVERY_SECONDS} s: {status['problems'] or status}"
                )
            time.sleep(0.3)

    def kill(self, nodes: list[str]) -> None:
        self.cluster.docker("kill", nodes, check=False)
        self.cluster.docker("wait", nodes)

    def crash(self, nodes: list[str]) -> None:
        self.kill(nodes)
        self.hold(f"killed {', '.join(nodes)}")
        self.cluster.docker("start", nodes)

    def separate(self, some: list[str], others: list[str], both_ways: bool = True) -> None:
        self.cluster.deafen(some, to=others)
        if both_ways:
            self.cluster.deafen(others, to=some)
        self.hold(
            f"{', '.join(some)} {'are cut off from' if both_ways else 'cannot hear'} {', '.join(others)}"
        )
        self.cluster.reconnect(some + others)

    def flip_bytes(self, folder: Path) -> None:
        """Changes bytes that are not zero, since most of the rest is space that was only reserved."""
        files = {
            path: path.read_bytes().rstrip(b"\0") for path in sorted(folder.rglob("*")) if path.is_file()
        }
        wanted, flipped = self.random.choice([1, 4, 64]), set[tuple[Path, int]]()
        wanted = min(wanted, sum(len(data) - data.count(0) for data in files.values()))
        while len(flipped) < wanted:
            (path,) = self.random.choices(list(files), [len(data) for data in files.values()])
            offset = self.random.randrange(len(files[path]))
            if files[path][offset] != 0:
                flipped.add((path, offset))
                with path.open("r+b") as file:
                    file.seek(offset)
                    file.write(bytes([files[path][offset] ^ 1 << self.random.randrange(8)]))
        self.note(f"  flipped {', '.join(f'{path.name}@{offset}' for path, offset in sorted(flipped))}")


def kill_storage(nemesis: Nemesis) -> None:
    """A leader, and up to two more nodes, which is one too many for a quorum."""
    nemesis.crash(sorted({nemesis.leader(), *nemesis.random.sample(STORAGE, nemesis.random.randrange(3))}))


def kill_coordinators_or_routers(nemesis: Nemesis) -> None:
    nemesis.crash(nemesis.random.sample(COORDINATORS + ROUTERS, nemesis.random.randint(1, 3)))


def kill_everything(nemesis: Nemesis) -> None:
    nemesis.crash(NODES)


def lose_a_zone(nemesis: Nemesis) -> None:
    nemesis.crash([*nemesis.random.choice(list(ZONES.values())), nemesis.random.choice(COORDINATORS)])


def pause(nemesis: Nemesis) -> None:
    """What wakes up still believes that it leads, or that its transactions are open."""
    suspects = [nemesis.leader(), nemesis.random.choice(COORDINATORS), nemesis.random.choice(ROUTERS)]
    nodes = nemesis.random.sample(suspects, nemesis.random.randint(1, 2))
    nemesis.cluster.docker("pause", nodes)
    nemesis.hold(f"paused {', '.join(nodes)}")
    nemesis.cluster.docker("unpause", nodes)


def cut_off_a_leader(nemesis: Nemesis) -> None:
    """One router and one coordinator still reach it, so it is asked for reads that would be stale."""
    leader = nemesis.leader()
    others = [node for node in STORAGE if node != leader] + [COORDINATORS[0], ROUTERS[0]]
    nemesis.separate([leader], others, both_ways=nemesis.random.random() < 0.7)


def split_three_against_three(nemesis: Nemesis) -> None:
    storage = nemesis.random.sample(STORAGE, 6)
    sides = [storage[:3], storage[3:]]
    if nemesis.random.random() < 0.5:
        sides = [
            [*side, coordinator, router] for side, coordinator, router in zip(sides, COORDINATORS, ROUTERS)
        ]
    nemesis.separate(sides[0], sides[1])


def fill_a_disk(nemesis: Nemesis) -> None:
    """Held until the node runs out of the space that it had reserved, or for three times the longest hold."""
    cluster, node = nemesis.cluster, nemesis.leader()
    nemesis.excuses[node].add(DISK_FULL)
    cluster.set_disk_full(node, True)
    nemesis.note(f"  the disk of {node} is full")
    deadline = time.monotonic() + 3 * nemesis.longest_hold
    while node not in cluster.stopped() and time.monotonic() < deadline:
        time.sleep(0.5)
    cluster.set_disk_full(node, False)


def damage_the_store(nemesis: Nemesis) -> None:
    """The node may notice as it starts, when it reads the damaged page, or never if that page is garbage."""
    node = nemesis.leader()
    nemesis.kill([node])
    nemesis.note(f"  killed {node}")
    nemesis.excuses[node].add(STORE_DAMAGED)
    nemesis.flip_bytes(nemesis.cluster.disk(node) / "data" / "store")
    nemesis.cluster.docker("start", [node])


def wipe_a_disk(nemesis: Nemesis) -> None:
    node = nemesis.leader()
    nemesis.kill([node])
    nemesis.note(f"  killed {node}, and removed its folder")
    shutil.rmtree(nemesis.cluster.disk(node) / "data")
    nemesis.cluster.docker("start", [node])


def damage_the_log(nemesis: Nemesis) -> None:
    """The node sets its data aside as it starts, unless the flips hit only space that is unused."""
    node = nemesis.leader()
    data = nemesis.cluster.disk(node) / "data"
    nemesis.kill([node])
    nemesis.note(f"  killed {node}")
    # The cluster was healthy, which is when the runbook has an earlier copy deleted.
    shutil.rmtree(data / "damaged", ignore_errors=True)
    nemesis.flip_bytes(data / "log")
    nemesis.cluster.docker("start", [node])


FAULTS: list[Callable[[Nemesis], None]] = [
    kill_storage,
    kill_coordinators_or_routers,
    kill_everything,
    lose_a_zone,
    pause,
    cut_off_a_leader,
    split_three_against_three,
    fill_a_disk,
    wipe_a_disk,
    damage_the_store,
    damage_the_log,
]
