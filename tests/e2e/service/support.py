"""What the Python scripts share."""

import os
import time
from collections.abc import Callable

ADDRESS = os.environ.get("SERVICE_ADDRESS", "127.0.0.1:50051")
# What the lab's servers answer: their own addresses.
ALLOWED, FIRST = "198.51.100.10\n", "198.18.0.1\n"
BLOCKED = "is blocked by this sandbox's network policy"
# Lets a command wait until the test writes the file `go`.
AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"


def eventually(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
