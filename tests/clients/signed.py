"""boto3 and the AWS CLI against a server that checks signatures, over HTTP and over HTTPS.

It needs `sextant` and `aws` on the path.
"""

import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import ClientError

REGION = "moon-base-1"
STORAGE = ["a=a1", "a=a2", "b=b1", "b=b2", "c=c1", "c=c2"]


def sextant(*arguments: str | Path) -> str:
    return subprocess.run(["sextant", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


class SignedClients(unittest.TestCase):
    def setUp(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        sextant("init", "--out", folder, "--router", "router", "--coordinator", "c", "--storage", *STORAGE)
        self.home = folder / "router"
        self.authority = str(self.home / "ca.pem")
        self.secret = sextant("keys", "show", "admin", "--keys", self.home / "keys.toml").split("=")[-1].strip()

    def serve(self, *flags: str) -> str:
        command = ["sextant", "serve", "--in-memory", "--listen", "127.0.0.1:0", "--keys", "keys.toml", *flags]
        server = self.enterContext(subprocess.Popen(command, cwd=self.home, stderr=subprocess.PIPE, text=True))
        self.addCleanup(server.terminate)
        for line in server.stderr or []:
            if found := re.search(r"listening on (\S+)", line):
                return found[1]
        self.fail("the server did not start")

    def client(self, url: str, key: str, secret: str, verify: str) -> Any:
        return boto3.client(
            "dynamodb", REGION, endpoint_url=url, verify=verify, aws_access_key_id=key, aws_secret_access_key=secret
        )

    def check(self, url: str) -> None:
        item = {"id": {"S": "café ☕"}, "filler": {"S": "x" * 100_000}}
        db = self.client(url, "admin", self.secret, self.authority)
        db.create_table(
            TableName="things",
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        db.get_waiter("table_exists").wait(TableName="things", WaiterConfig={"Delay": 1})
        db.transact_write_items(TransactItems=[{"Put": {"TableName": "things", "Item": item}}])

        for key, secret, error in [
            ("admin", "wrong", "InvalidSignatureException"),
            ("nobody", self.secret, "UnrecognizedClientException"),
        ]:
            with self.assertRaisesRegex(ClientError, error):
                self.client(url, key, secret, self.authority).delete_table(TableName="things")

        credentials = {"AWS_ACCESS_KEY_ID": "admin", "AWS_SECRET_ACCESS_KEY": self.secret}
        scan = subprocess.run(
            ["aws", "dynamodb", "scan", "--table-name", "things", "--output", "json", "--region", REGION]
            + ["--endpoint-url", url, "--ca-bundle", self.authority],
            env=os.environ | credentials | {"AWS_EC2_METADATA_DISABLED": "true"},
            check=True,
            stdout=subprocess.PIPE,
        )
        self.assertEqual(json.loads(scan.stdout)["Items"], [item])

    def test_both_clients_work_over_http(self) -> None:
        self.check(self.serve())

    def test_both_clients_work_over_https(self) -> None:
        url = self.serve("--tls-cert", "router.pem", "--tls-key", "router.key")
        self.assertTrue(url.startswith("https://"))
        self.check(url)

    def test_sextant_moves_data_over_https_within_its_keys_limits(self) -> None:
        keys, secrets = self.home / "keys.toml", {"admin": self.secret}
        for access in ("read", "write"):
            added = sextant("keys", "add", access, "--access", access, "--tables", "things", "--keys", keys)
            secrets[access] = added.split("=")[-1].strip()
        old, new = (self.serve("--tls-cert", "router.pem", "--tls-key", "router.key") for _ in range(2))

        def run(key: str, url: str, *arguments: str) -> str:
            variables = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secrets[key], "PATH": os.environ["PATH"]}
            argv = ["sextant", *arguments, "--endpoint", url, "--ca", self.authority]
            ran = subprocess.run(argv, cwd=self.home, env=variables, capture_output=True, text=True, check=False)
            return ran.stderr if ran.returncode else ran.stdout

        (self.home / "a.csv").write_text("id\na\n")
        (self.home / "b.csv").write_text("id\nb\n")
        self.assertIn("imported 1 item", run("admin", old, "import", "a.csv", "--table=things", "--key=id:S"))
        append = ["import", "b.csv", "--table=things", "--append"]
        self.assertIn("AccessDenied", run("read", old, *append))
        self.assertIn("imported 1 item", run("write", old, *append))
        self.assertIn("AccessDenied", run("write", old, "dump", "dump"))
        self.assertIn("dumped 2 items", run("admin", old, "dump", "dump"))
        self.assertIn("exported 2 items", run("read", old, "export", "export", "--table=things", "--live"))

        copy = ["import", "--from", old, "--from-region", REGION, "--from-session-token=token"]
        copy += ["--from-access-key=read", f"--from-secret-key={secrets['read']}"]
        self.assertIn("invalid peer certificate", run("admin", new, *copy))
        self.assertIn("copied 2 items", run("admin", new, *copy, "--from-ca", self.authority))

    def test_a_certificate_issued_later_is_trusted_too(self) -> None:
        config = self.home.parent / "admin" / "cluster.toml"
        sextant("certify", "--config", config, "--name", "router", "--host", "127.0.0.1", "--out", self.home / "new")
        url = self.serve("--tls-cert", "new/router.pem", "--tls-key", "new/router.key")
        self.assertEqual(self.client(url, "admin", self.secret, self.authority).list_tables()["TableNames"], [])


if __name__ == "__main__":
    unittest.main()
