"""A solo server or a local cluster, and calls to it."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SUBCOMMANDS = {"solo": "serve", "cluster": "cluster"}


class Failure(Exception):
    """The server broke a promise."""


class NoAnswer(Exception):
    """The call may or may not have happened."""


def wait_for(what: str, is_done: Callable[[], object], seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds} s for {what}")
        time.sleep(0.05)


class Server:
    """Its processes form one group, which is killed when the `with` block ends."""

    def __init__(self, binary: Path, shape: str, data: Path, log: Path, flags: list[str]) -> None:
        self.binary, self.shape, self.data, self.log = binary, shape, data, log
        argv = [binary, SUBCOMMANDS[shape], "--listen", "127.0.0.1:0", "--data", data, *flags]
        with log.open("w") as output:
            self.process = subprocess.Popen(argv, stdout=output, stderr=output, process_group=0)
        self.port = 0

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def has_stopped(self) -> bool:
        return self.process.poll() is not None

    def wait_until_serving(self) -> None:
        def is_serving() -> bool:
            if self.has_stopped():
                raise Failure(f"the server stopped: {self.log.read_text().strip()}")
            found = re.search(r"listening on http://127\.0\.0\.1:(\d+)\s", self.log.read_text())
            if not found:
                return False
            self.port = int(found[1])
            try:
                return self.request("GET", b"", {})[0] == 200
            except NoAnswer:
                return False

        wait_for("the server to serve", is_serving)

    def is_healthy(self) -> bool:
        """Whether every replica of a cluster is up and has caught up."""
        argv = [self.binary, "status", "--config", self.data / "cluster.toml"]
        return subprocess.run(argv, capture_output=True).returncode == 0

    def storage_nodes(self) -> list[Json]:
        processes = json.loads((self.data / "processes.json").read_text())
        return [process for process in processes if process["role"] == "storage"]

    def folders(self) -> list[Path]:
        if self.shape == "solo":
            return [self.data]
        return [Path(node["data"]) for node in self.storage_nodes()]

    def request(self, method: str, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)
        try:
            connection.request(method, "/", body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            raise NoAnswer(repr(error)) from error
        finally:
            connection.close()

    def call(self, operation: str, body: Json) -> Json:
        headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "X-Amz-Target": f"DynamoDB_20120810.{operation}",
            "X-Amz-Date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()),
            "Authorization": "AWS4-HMAC-SHA256 Credential=test/20250101/local/dynamodb/aws4_request,"
            " SignedHeaders=host, Signature=0",
        }
        status, answer = self.request("POST", json.dumps(body).encode(), headers)
        if status == 200:
            return json.loads(answer)
        if status >= 500 or re.search(b"Throttling|TransactionConflict|InProgress", answer):
            raise NoAnswer(answer.decode())
        raise Failure(f"{operation} was refused: {answer.decode()}")

    def insist(self, operation: str, body: Json) -> Json:
        """For calls that are safe to repeat."""
        for _ in range(20):
            try:
                return self.call(operation, body)
            except NoAnswer as error:
                last = error
                if self.has_stopped():
                    break
                time.sleep(0.2)
        raise Failure(f"{operation} got no answer: {last}")
