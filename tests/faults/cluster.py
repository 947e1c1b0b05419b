"""A throwaway cluster in containers, and the means to hurt it.

It has six storage nodes in three zones, two coordinators and two routers, with TLS and keys as
`sextant init` sets them up. The network is internal and every address is fixed, so nothing leaves
the machine and a restarted node is where it was. Each storage node has a tmpfs to itself, which
can be shrunk to make it full.
"""

import ipaddress
import json
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

STORAGE = [f"storage-{number}" for number in range(1, 7)]
COORDINATORS = ["coordinator-1", "coordinator-2"]
ROUTERS = ["router-1", "router-2"]
NODES = STORAGE + COORDINATORS + ROUTERS
ZONES = {"a": STORAGE[0:2], "b": STORAGE[2:4], "c": STORAGE[4:6]}
DISK_BYTES = 1 << 30


def run(*command: object, text: str | None = None, check: bool = True) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=text, capture_output=True, text=True, timeout=120)
    if check and done.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} failed: {done.stderr.strip()}")
    return done.stdout.strip()


@dataclass(frozen=True)
class Shape:
    partitions: int
    on_conflict: str
    write_behind_bytes: int
    log_bytes: int


class Cluster:
    """Everything that it makes is put on `cleanup`, to be removed in reverse."""

    def __init__(self, image: str, shape: Shape, cleanup: ExitStack) -> None:
        self.name = f"sextant-faults-{secrets.token_hex(4)}"
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=self.name)))
        self.addresses = self._make_network(cleanup)
        for node in STORAGE:
            self.disk(node).mkdir(parents=True)
            run("mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", self.name, self.disk(node))
            cleanup.callback(run, "umount", self.disk(node))
        cleanup.callback(run, "docker", "rm", "--force", "--volumes", *self._containers(NODES), check=False)
        for node in NODES:
            self._create(node, image, shape)
        # The image's own program runs the admin commands, from outside, where no fault reaches it.
        self.program = self.folder / "sextant"
        run("docker", "cp", f"{self.name}-{NODES[0]}:/usr/bin/sextant", self.program)
        self._configure(shape)

    def _make_network(self, cleanup: ExitStack) -> dict[str, str]:
        # Docker allows fixed addresses only in a subnet that was named, so it is asked for a free one.
        run("docker", "network", "create", "--internal", self.name)
        cleanup.callback(run, "docker", "network", "rm", self.name, check=False)
        subnet = json.loads(run("docker", "network", "inspect", self.name))[0]["IPAM"]["Config"][0]["Subnet"]
        run("docker", "network", "rm", self.name)
        run("docker", "network", "create", "--internal", "--subnet", subnet, self.name)
        return {node: str(ipaddress.ip_network(subnet)[10 + index]) for index, node in enumerate(NODES)}

    def _create(self, node: str, image: str, shape: Shape) -> None:
        self.config(node).mkdir(parents=True)
        options = ["--name", f"{self.name}-{node}", "--network", self.name, "--ip", self.addresses[node]]
        options += [
            "--pull",
            "never",
            "--user",
            "0",
            "--no-healthcheck",
            "--volume",
            f"{self.config(node)}:/config:ro",
        ]
        command = [node.split("-")[0], "--config", "/config/cluster.toml", "--name", node]
        if node in STORAGE:
            options += ["--volume", f"{self.disk(node)}:/disk"]
            command += ["--data", "/disk/data", "--log-bytes", str(shape.log_bytes)]
            command += ["--write-behind-bytes", str(shape.write_behind_bytes)]
        run("docker", "create", *options, image, *command)

    def _configure(self, shape: Shape) -> None:
        storage = [f"{zone}={self.addresses[node]}" for zone, nodes in ZONES.items() for node in nodes]
        run(
            *(self.program, "init", "--out", self.folder / "config", "--storage", *storage),
            *("--coordinator", *(self.addresses[node] for node in COORDINATORS)),
            *("--router", *(self.addresses[node] for node in ROUTERS)),
            *("--partitions", shape.partitions, "--on-conflict", shape.on_conflict),
        )

    def _containers(self, nodes: Iterable[str]) -> list[str]:
        return [f"{self.name}-{node}" for node in nodes]

    def config(self, node: str) -> Path:
        return self.folder / "config" / node

    def disk(self, node: str) -> Path:
        return self.folder / "disks" / node

    def client_environment(self) -> dict[str, str]:
        shown = run(self.program, "keys", "show", "admin", "--keys", self.config(ROUTERS[0]) / "keys.toml")
        pairs = (word.split("=", 1) for word in shown.split() if word.startswith("AWS_"))
        return {name: value for name, value in pairs} | {
            "AWS_CA_BUNDLE": str(self.config("admin") / "ca.pem")
        }

    def endpoints(self) -> str:
        return ",".join(f"https://{self.addresses[node]}:8000" for node in ROUTERS)

    def docker(self, verb: str, nodes: Iterable[str], check: bool = True) -> None:
        run("docker", verb, *self._containers(nodes), check=check)

    def stopped(self) -> list[str]:
        running = run("docker", "ps", "--filter", f"name={self.name}", "--format", "{{.Names}}").split()
        return [node for node in NODES if f"{self.name}-{node}" not in running]

    def log(self, node: str, since_start: bool = False) -> str:
        (container,) = self._containers([node])
        since = (
            ["--since", run("docker", "inspect", "--format", "{{.State.StartedAt}}", container)]
            if since_start
            else []
        )
        command = ["docker", "logs", *since, container]
        return subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        ).stdout

    def status(self) -> dict[str, Any]:
        config = self.config("admin") / "cluster.toml"
        status: dict[str, Any] = json.loads(
            run(self.program, "status", "--json", "--config", config, check=False)
        )
        return status

    def deafen(self, nodes: Iterable[str], to: Iterable[str]) -> None:
        """Silently drops all that `to` send to `nodes`."""
        sources = ", ".join(self.addresses[node] for node in to)
        rule = f"chain input {{ type filter hook input priority 0; ip saddr {{ {sources} }} drop; }}"
        self._firewall(nodes, f"table ip faults {{\n{rule}\n}}\n")

    def reconnect(self, nodes: Iterable[str]) -> None:
        self._firewall(nodes, "table ip faults\ndelete table ip faults\n")

    def _firewall(self, nodes: Iterable[str], rules: str) -> None:
        for process in run(
            "docker", "inspect", "--format", "{{.State.Pid}}", *self._containers(nodes)
        ).split():
            # A container that is not running has no process, and no network to change.
            if process != "0":
                run("nsenter", "--target", process, "--net", "nft", "--file", "-", text=rules)

    def set_disk_full(self, node: str, full: bool) -> None:
        for _ in range(10):
            size = shutil.disk_usage(self.disk(node)).used if full else DISK_BYTES
            run("mount", "-o", f"remount,size={size}", self.disk(node), check=False)
            # Shrinking is refused if the node wrote more in between.
            if shutil.disk_usage(self.disk(node)).total == size:
                return
        raise RuntimeError(f"cannot resize the disk of {node}")
