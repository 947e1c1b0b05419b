"""Runs the README's examples exactly as written, and the programs in examples/, in both shapes.

It needs the packages of examples/requirements.txt, and port 8000, which the README names.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from server import PATIENCE_SECONDS, ROOT, environment, running

OUTPUTS = {
    "transfer.py": "sent: {'alice': 70, 'bob': 30}\nsent again: {'alice': 70, 'bob': 30}\n"
    "overdraft: ['ConditionalCheckFailed', 'None']\n",
    "transfer.sh": "[ConditionalCheckFailed, None]\nalice\t70\nbob\t30\n",
    "readings.py": "just before half past: 20.9 20.8\n20 warm readings in 3 pages\n"
    "still listed: False\n",
    "shop.py": "order 1: placed\norder 2: placed\norder 3: out of stock\norder 4: placed\n"
    "lamps left: 1\nada's orders: [1, 4]\n",
    "stream_consumer.py": "the copy: [('ada', 7), ('grace', 13)]\n",
}
BOB_HAS_30 = r"""(?s).*balance['"]: \{\s*['"]N['"]: ['"]30['"].*"""


class Program(NamedTuple):
    name: str
    argv: list[str]
    settings: dict[str, str]
    output_pattern: str


def readme_block(language: str, words: str) -> str:
    blocks = re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (ROOT / "README.md").read_text())
    found = [block for block in blocks if words in block]
    if len(found) != 1:
        sys.exit(f"README.md has {len(found)} {language} blocks with {words!r}, not one")
    return found[0]


def programs(url: str) -> Iterator[Program]:
    # The README's blocks must bring their own endpoint and keys.
    python, shell = readme_block("python", "import boto3"), readme_block("sh", "aws dynamodb")
    for block in (python, shell):
        if url not in block:
            sys.exit(f"an example in README.md does not name {url}")
    yield Program("README.md, boto3", [sys.executable, "-c", python], {}, BOB_HAS_30)
    yield Program("README.md, AWS CLI", ["bash", "-ec", shell], {}, BOB_HAS_30)

    settings = {
        "AWS_ENDPOINT_URL": url,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "local",
        "AWS_SECRET_ACCESS_KEY": "local",
    }
    for path in sorted((ROOT / "examples").iterdir()):
        if interpreter := {".py": sys.executable, ".sh": "bash"}.get(path.suffix):
            pattern = re.escape(OUTPUTS[path.name])
            yield Program(path.name, [interpreter, str(path)], settings, pattern)


def passes(shape: str, program: Program) -> bool:
    isolated = environment(without="AWS_") | {
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    result = subprocess.run(
        program.argv,
        env=isolated | program.settings,
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE_SECONDS,
    )
    if result.returncode == 0 and re.fullmatch(program.output_pattern, result.stdout):
        print(f"ok      {shape}: {program.name}", flush=True)
        return True
    print(f"FAILED  {shape}: {program.name}\n{result.stdout}{result.stderr}", flush=True)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sextant", type=Path, help="the binary to test")
    binary = parser.parse_args().sextant
    results: list[bool] = []
    for shape in ("serve", "cluster"):
        with running(binary, shape, port=8000) as server, ThreadPoolExecutor(2) as pool:
            results += pool.map(lambda program: passes(shape, program), programs(server.url))
    print(f"examples: {results.count(True)} passed, {results.count(False)} failed")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
