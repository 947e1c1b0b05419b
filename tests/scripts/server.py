"""Runs a Sextant server in a temporary folder for the length of a `with` block."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_SECONDS = 90

# So that `finally` blocks stop the servers.
signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))


@dataclass
class Server:
    pid: int
    port: int
    data: Path
    start_seconds: float
    connection: http.client.HTTPConnection

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def processes(self) -> list[dict[str, Any]]:
        """Those that `sextant cluster` started. Solo has none."""
        listing = self.data / "processes.json"
        return list(json.loads(listing.read_text())) if listing.exists() else []

    @contextlib.contextmanager
    def loading(self, loadtest: Path, flags: str) -> Iterator[subprocess.Popen[str]]:
        """The load test, which is killed at the end of the block if it is still running."""
        argv, pipe = [loadtest.resolve(), "--endpoint", self.url, "--json", *flags.split()], subprocess.PIPE
        with subprocess.Popen(argv, stdout=pipe, stderr=pipe, text=True, cwd=self.data, env={}) as process:
            try:
                yield process
            finally:
                process.kill()

    def load(self, loadtest: Path, flags: str) -> dict[str, Any]:
        with self.loading(loadtest, flags) as process:
            return report_of(process)

    def call(self, operation: str, **request: Any) -> Any:
        """Sends plain JSON, which costs far less than an SDK's call."""
        headers = {
            "content-type": "application/x-amz-json-1.0",
            "x-amz-target": f"DynamoDB_20120810.{operation}",
            "x-amz-date": "20260101T000000Z",
            "authorization": "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/dynamodb/"
            "aws4_request, SignedHeaders=host, Signature=0",
        }
        self.connection.request("POST", "/", json.dumps(request).encode(), headers)
        answer = self.connection.getresponse()
        body = json.load(answer)
        if answer.status != 200:
            raise RuntimeError(f"{operation}: {body}")
        return body

    def create_table(self, name: str, indexed_by: str | None = None) -> None:
        """Its key is the string `id`. A global index on another string is named `by-` and that."""

        def key(attribute: str) -> dict[str, Any]:
            return {"KeySchema": [{"AttributeName": attribute, "KeyType": "HASH"}]}

        table, attributes = key("id"), ["id"]
        if indexed_by:
            index = {"IndexName": f"by-{indexed_by}", "Projection": {"ProjectionType": "ALL"}}
            table["GlobalSecondaryIndexes"] = [index | key(indexed_by)]
            attributes.append(indexed_by)
        table["AttributeDefinitions"] = [{"AttributeName": it, "AttributeType": "S"} for it in attributes]
        self.call("CreateTable", TableName=name, BillingMode="PAY_PER_REQUEST", **table)


def require(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(f"failed: {complaint}")


def report_of(load: subprocess.Popen[str]) -> dict[str, Any]:
    """Waits for a load test of one run, whose audit and checks must pass."""
    output, complaints = load.communicate()
    require(load.returncode == 0, f"the load test failed: {output}{complaints}")
    return dict(json.loads(output))


def megabytes(pid: int, field: str = "VmRSS") -> float:
    """The resident memory of a process, or with `VmHWM` its peak."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def wait_until(what: str, holds: Callable[[], bool], pause_seconds: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(pause_seconds)


def get(address: str, path: str) -> str | None:
    """The body of a 200, or None."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=10)) as connection:
        try:
            connection.request("GET", path)
            answer = connection.getresponse()
            return answer.read().decode() if answer.status == 200 else None
        except OSError:
            return None


def environment(without: str) -> dict[str, str]:
    """Ours, less the settings of whoever runs the script."""
    return {name: value for name, value in os.environ.items() if not name.startswith(without)}


def free_port(port: int = 0) -> int:
    """Fails if the port is taken, so that nothing is ever written to somebody's own server."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        sys.exit(f"port {port} must be free: {error}")


@contextlib.contextmanager
def running(
    binary: Path,
    command: str,
    port: int = 0,
    data: Path | None = None,
    flags: Sequence[str] = (),
    launcher: Sequence[str] = (),
) -> Iterator[Server]:
    port = free_port(port)
    address = f"127.0.0.1:{port}"
    with tempfile.TemporaryDirectory(prefix="sextant-") as folder:
        data, log = data or Path(folder, "data"), Path(folder, "log")
        argv = [*launcher, str(binary.resolve()), command, "--listen", address, "--data", str(data), *flags]
        with log.open("wb") as output:
            start = time.monotonic()
            process = subprocess.Popen(argv, stderr=output, env=environment(without="SEXTANT_"))

        def is_healthy() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"the server ended:\n{log.read_text()}")
            return get(address, "/") is not None

        try:
            wait_until("the server is healthy", is_healthy, pause_seconds=0.001)
            connection = http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)
            with contextlib.closing(connection):
                yield Server(process.pid, port, data, time.monotonic() - start, connection)
        finally:
            process.terminate()
            process.wait()
