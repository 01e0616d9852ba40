"""Both ends of a gRPC service that repeats its caller's credential, and compresses if it may.

Usage: grpc_echo.py serve IDENTITY_PEM | call CA_PEM
"""

import json
import os
import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc


def repeat(messages, context):
    credential = dict(context.invocation_metadata())["authorization"]
    context.send_initial_metadata([("echo", credential)])
    for message in messages:
        yield message + credential.encode()
    context.set_trailing_metadata([("echo-bin", credential.removeprefix("Bearer ").encode())])
    context.abort(grpc.StatusCode.PERMISSION_DENIED, credential)


def serve(identity):
    methods = {"Repeat": grpc.stream_stream_rpc_method_handler(repeat)}
    service = grpc.method_handlers_generic_handler("lab.Echo", methods)
    server = grpc.server(
        ThreadPoolExecutor(), [service], options=[("grpc.default_compression_level", 3)]
    )
    server.add_secure_port("0.0.0.0:443", grpc.ssl_server_credentials([(identity, identity)]))
    server.start()
    os.write(1, b"listening\n")
    server.wait_for_termination()


def call(trust):
    credentials = grpc.ssl_channel_credentials(trust)
    channel = grpc.secure_channel(
        "api.example.com:443", credentials, compression=grpc.Compression.Gzip
    )
    outbox, messages = queue.SimpleQueue(), []
    replies = channel.stream_stream("/lab.Echo/Repeat")(iter(outbox.get, None), timeout=10)
    for text in (b"a", b"b", b"c"):
        outbox.put(text * 100)
        messages.append(next(replies).decode())
    outbox.put(None)
    with suppress(grpc.RpcError):
        next(replies)
    outcome = {
        "head": dict(replies.initial_metadata())["echo"],
        "messages": messages,
        "code": replies.code().name,
        "details": replies.details(),
        "trailer": dict(replies.trailing_metadata()).get("echo-bin", b"").decode(),
    }
    json.dump(outcome, sys.stdout)


if __name__ == "__main__":
    {"serve": serve, "call": call}[sys.argv[1]](Path(sys.argv[2]).read_bytes())
