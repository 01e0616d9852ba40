"""The general proxies that Postern is compared with, and the floor under them all."""

from functools import partial

from bench.peers import haproxy, mitmproxy, nginx, squid
from bench.proxies import FLOOR, POSTERN, Contender, start_postern
from lab.message import H1, H2

# Large buffers make transfers cheaper and idle streams dearer. An HTTP/2 origin does the opposite.
# So each choice runs, and a row is judged against whichever was best on it.
CONTENDERS = (
    Contender(POSTERN, start_postern),
    Contender("haproxy-16k", partial(haproxy.start, kib=16, upstream=H1)),
    Contender("haproxy-256k", partial(haproxy.start, kib=256, upstream=H1)),
    Contender(
        "haproxy-h2-16k", partial(haproxy.start, kib=16, upstream=H2), needs_http2_origin=True
    ),
    Contender(
        "haproxy-h2-256k", partial(haproxy.start, kib=256, upstream=H2), needs_http2_origin=True
    ),
    Contender("nginx-4k", partial(nginx.start, kib=4)),
    Contender("nginx-256k", partial(nginx.start, kib=256)),
    Contender("squid", squid.start, serves_http2=False),
    Contender("mitmproxy", mitmproxy.start, installed=mitmproxy.PROGRAM.exists()),
    Contender(FLOOR, haproxy.start_relay),
)
