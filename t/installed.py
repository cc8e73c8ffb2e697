"""Checks that a daemon serves a client: installed.py BINARY [FLAG...]. For `make installcheck`."""
import os
import sys

from harness import Daemon

binary = os.path.abspath(sys.argv[1])
os.chdir("/")
with Daemon(*sys.argv[2:], binary=binary) as daemon:
    client = daemon.connect()
    assert client.set("k", "v") == b"STORED"
    assert client.get("k") == b"v"
