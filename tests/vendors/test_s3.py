"""The AWS CLI and boto3, with placeholder keys, against an S3 server that checks signatures."""

import base64
import filecmp
import json
import os
import tempfile
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from lab import aws
from lab.aws import ChunkedUpload, Keys
from lab.namespace import Namespace
from lab.network import UPLINK
from lab.process import Daemon, wait_until

HOST = "s3.example.com"
ADDRESS = "198.51.100.9"
BUCKET = f"https://{HOST}/reports"
BINDING = {"host": HOST, "secret": "aws", "sigv4": {"service": "s3", "region": "eu-west-1"}}


@pytest.fixture(scope="module")
def keys():
    return Keys.new(session=False)


@pytest.fixture(scope="module")
def seaweed(root, programs, keys):
    """The host of a SeaweedFS where only `keys` may do anything. It is slow to start, so shared."""
    with tempfile.TemporaryDirectory(prefix="postern-") as home, closing(Namespace()) as host:
        host.ip(f"address add {ADDRESS} dev lo", "link set lo up")
        root.issue_leaf(HOST).write(Path(home, "identity.pem"))
        credentials = [{"accessKey": keys.key_id, "secretKey": keys.secret}]
        identity = {"name": "gateway", "credentials": credentials, "actions": ["Admin"]}
        Path(home, "s3.json").write_text(json.dumps({"identities": [identity]}))

        # It makes sockets with fixed names in /tmp, so it gets its home as that folder.
        script = 'mount --bind "$0" /tmp && exec ./weed server "$@"'
        with host.entered():
            daemon = Daemon(
                *("unshare", "--mount", f"--wd={programs}", "sh", "-c", script, home),
                *("-dir=/tmp", "-ip=127.0.0.1", "-master.peers=none", "-master.telemetry=false"),
                *("-volume.minFreeSpace=0", "-s3", "-s3.config=/tmp/s3.json"),
                *(f"-s3.ip.bind={ADDRESS}", "-s3.port.https=443", "-s3.port.iceberg=0"),
                *("-s3.cert.file=/tmp/identity.pem", "-s3.key.file=/tmp/identity.pem"),
                log=Path(home, "log"),
                env={"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
            )

        def wait_for(what, *command):
            def has_spoken():
                assert daemon.running(), daemon.output()
                return host.run(*command, check=False).stdout

            wait_until(has_spoken, what, timeout=60)

        try:
            wait_for("S3", "ss", "-Hltn", "sport = 443")
            # Once it has a volume, version 4.18 takes no more writes until it is 15 seconds old.
            for what in ("a volume", "the warm-up"):
                wait_for(what, "curl", "-qsf", "http://127.0.0.1:9333/dir/assign")
            yield host
        finally:
            daemon.kill()


@pytest.fixture
def bucket(network, names, gateway, guest, seaweed, keys):
    """Wires the server to the gateway, starts that, and has the bucket "reports" made."""
    network.gateway.ip(
        f"link add s3 type veth peer name eth0 netns {seaweed.path}",
        "link set s3 up",
        f"route add {ADDRESS} dev s3 src {UPLINK}",
    )
    seaweed.ip("link set eth0 up", f"route add {UPLINK} dev eth0")
    names.point(HOST, ADDRESS)
    keys.give_to(gateway)
    gateway.start(allow=[HOST], credentials=[BINDING])
    assert guest.request("PUT", BUCKET, body=b"").status in {200, 409}
    yield
    seaweed.ip("link delete eth0")


@pytest.fixture
def client(guest, folder, programs):
    """Runs a program in the guest, which has no keys but the placeholders."""

    def client(program, *arguments, check=True):
        env = {
            "HOME": str(folder),
            "AWS_ACCESS_KEY_ID": aws.PLACEHOLDERS.key_id,
            "AWS_SECRET_ACCESS_KEY": aws.PLACEHOLDERS.secret,
            "AWS_DEFAULT_REGION": "eu-west-1",
            "AWS_ENDPOINT_URL": f"https://{HOST}",
            "AWS_CA_BUNDLE": str(guest.ca_file()),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",  # a retry would hide a fault
        }
        return guest.host.run(programs / program, *arguments, env=env, check=check)

    return client


@pytest.fixture
def large(folder):
    (folder / "sent").write_bytes(os.urandom(100_000_000))
    return folder / "sent"


@pytest.mark.usefixtures("bucket")
def test_cli_puts_and_gets_100_mb(client, guest, folder, large, audit):
    key = "a b+c/caf\u00e9 (1)=100%~.bin"
    whole = ("--bucket", "reports", "--key", "whole")

    client("aws", "s3", "cp", large, f"s3://reports/{key}")
    client("aws", "s3", "cp", f"s3://reports/{key}", folder / "parts")
    client("aws", "s3api", "put-object", *whole, "--body", large)
    client("aws", "s3api", "get-object", *whole, folder / "whole")

    assert filecmp.cmp(large, folder / "parts", shallow=False)
    assert filecmp.cmp(large, folder / "whole", shallow=False)
    assert key[6:] in client("aws", "s3", "ls", f"s3://reports/{key[:8]}").stdout
    link = client("aws", "s3", "presign", f"s3://reports/{key}").stdout.strip()
    assert guest.get(link, headers={"Range": "bytes=0-99"}).body == large.read_bytes()[:100]
    audit.wait_for_total(2, event="request", method="POST")  # it was multipart


@pytest.mark.usefixtures("bucket")
def test_boto3_puts_and_gets_100_mb(client, folder, large):
    result = client("python", Path(__file__).with_name("s3_client.py"), large, folder / "fetched")

    assert result.stdout.splitlines() == ["multipart", "checksum trailer", "signed payload"]


@pytest.mark.usefixtures("bucket")
def test_server_refuses_the_placeholder_and_a_wrong_key(gateway, guest, client, keys):
    listing = ("aws", "s3api", "list-objects-v2", "--bucket", "reports")
    client(*listing)

    Keys(keys.key_id, "not-the-secret-key").give_to(gateway)
    gateway.reload().expect(200)
    assert "SignatureDoesNotMatch" in client(*listing, check=False).stderr

    gateway.reload(allow=[HOST], widen=True).expect(200)
    assert "InvalidAccessKeyId" in client(*listing, check=False).stderr
    assert guest.get(BUCKET).refusal() == (403, None)


@pytest.mark.usefixtures("bucket")
def test_server_takes_signed_chunks_and_loosely_spelled_targets(gateway, guest, keys):
    chunks = [os.urandom(size) for size in (131072, 65536, 1000)]
    content = b"".join(chunks)
    checksum = b"x-amz-checksum-crc32:%b\r\n" % base64.b64encode(zlib.crc32(content).to_bytes(4))

    for name, trailer in [("plain", b""), ("checked", checksum)]:
        upload = ChunkedUpload(chunks, trailer, f"/reports/{name}", HOST)
        reply = guest.request("PUT", f"{BUCKET}/{name}", headers=upload.headers, body=upload.body())
        assert reply.status == 200, reply
        assert guest.get(f"{BUCKET}/{name}").body == content

    assert guest.request("PUT", f"{BUCKET}/a+b:c%7e%c3%a9(1)", body=b"loose").status == 200
    assert guest.get(f"{BUCKET}/a%2Bb%3Ac~%C3%A9%281%29").body == b"loose"
    for query in ("prefix=a%2bb:c", "prefix=a+b", "prefix=a/b&delimiter=/&marker"):
        assert guest.get(f"{BUCKET}?{query}").status == 200, query

    # The twin: with the real keys on the head alone, the server refuses the chunks.
    gateway.reload(allow=[HOST], widen=True).expect(200)
    upload = ChunkedUpload(chunks, b"", "/reports/direct", HOST)
    fields = [field for field in upload.headers if field[0] not in {"Authorization", "X-Amz-Date"}]
    signer = aws.Signer(keys, "s3", "eu-west-1", aws.guest_signer().time)
    head = signer.sign(aws.request("PUT", "/reports/direct", fields, host=HOST))
    right = upload.body(aws.Signature.of(head, keys))
    assert guest.request("PUT", f"{BUCKET}/direct", headers=head, body=right).status == 200
    assert guest.request("PUT", f"{BUCKET}/direct", headers=head, body=upload.body()).status >= 400
