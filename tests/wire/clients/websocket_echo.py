"""Both ends of a WebSocket that repeats its caller's credential, and compresses if it may.

Usage: websocket_echo.py serve IDENTITY_PEM | call CA_PEM
"""

import asyncio
import json
import os
import ssl
import sys

import websockets


async def repeat(peer):
    # Version 14 of the library moved these.
    headers = peer.request.headers if hasattr(peer, "request") else peer.request_headers
    for _ in range(3):
        await peer.send(await peer.recv() + headers["Authorization"])
    await peer.close(1008, headers["Authorization"])


async def serve(identity):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(identity)
    async with websockets.serve(repeat, port=443, ssl=tls, compression="deflate"):
        os.write(1, b"listening\n")
        await asyncio.Future()


async def call(trust):
    tls, messages = ssl.create_default_context(cafile=trust), []
    async with websockets.connect("wss://api.example.com/", ssl=tls, compression="deflate") as peer:
        for text in "abc":
            await peer.send(text * 100)
            messages.append(await peer.recv())
        await peer.wait_closed()
    json.dump({"messages": messages, "reason": peer.close_reason}, sys.stdout)


if __name__ == "__main__":
    asyncio.run({"serve": serve, "call": call}[sys.argv[1]](sys.argv[2]))
