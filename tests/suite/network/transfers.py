"""Sends bytes through the echo server at HOST PORT in several ways, and checks that they all come back."""

import random
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor


def echo(size, pause=0):
    sent = random.Random(size).randbytes(size)
    with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as connection:

        def send():
            connection.sendall(sent)
            connection.shutdown(socket.SHUT_WR)

        threading.Thread(target=send).start()
        time.sleep(pause)
        assert connection.makefile("rb").read() == sent, size


echo(0)
# The pause lets every buffer on the way fill up.
echo(12 << 20, pause=1)
with ThreadPoolExecutor(40) as pool:
    list(pool.map(echo, range(1, 60_000, 600)))
print("intact")
