"""Usage: s3_client.py SENT FETCHED. Stores a file with boto3 in each way, and fetches it."""

import filecmp
import shutil
import sys
from pathlib import Path

import boto3
from botocore.config import Config

sent, fetched = map(Path, sys.argv[1:])
s3 = boto3.client("s3")
signing = boto3.client(
    "s3",
    config=Config(
        s3={"payload_signing_enabled": True}, request_checksum_calculation="when_required"
    ),
)


def check(way):
    assert filecmp.cmp(sent, fetched, shallow=False), way
    fetched.unlink()
    print(way)  # noqa: T201


s3.upload_file(sent, "reports", "parts")
s3.download_file("reports", "parts", fetched)
check("multipart")

for way, client in [("checksum trailer", s3), ("signed payload", signing)]:
    with sent.open("rb") as file:
        client.put_object(Bucket="reports", Key=way, Body=file)
    with fetched.open("wb") as file:
        shutil.copyfileobj(client.get_object(Bucket="reports", Key=way)["Body"], file)
    check(way)
