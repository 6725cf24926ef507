"""Tries each argument, HOST:PORT or @ABSTRACT_NAME, and prints who answered."""

import socket
import sys

for target in sys.argv[1:]:
    try:
        if target.startswith("@"):
            socket.socket(socket.AF_UNIX).connect("\0" + target[1:])
            answer = "host"
        else:
            host, port = target.split(":")
            answer = socket.create_connection((host, int(port))).makefile().read().strip()
    except socket.gaierror:
        answer = "unknown"
    except ConnectionRefusedError:
        answer = "refused"
    print(target, answer)
