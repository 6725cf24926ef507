"""Prints what localhost resolves to, and what becomes of a connection to an address that nobody has."""

import socket

print(socket.getaddrinfo("localhost", 80, socket.AF_INET, flags=socket.AI_ADDRCONFIG)[0][4][0])
try:
    socket.create_connection(("10.255.255.1", 80), timeout=0.3)
except OSError as error:
    print(error)
