"""On PYTHONPATH, this refuses and records every attempt of a Python process to reach past loopback."""

import os
import sys


def refuse_the_outside(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "localhost", "::1") and not str(host).startswith("127."):
        with open(os.environ["GUARD_LOG"], "a") as log:
            print(event, host, sys.argv[:1], file=log)
        raise OSError(f"{host} is not on loopback")


sys.addaudithook(refuse_the_outside)
