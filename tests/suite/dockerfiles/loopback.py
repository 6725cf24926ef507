"""Runs a command beside a web server of its own on 127.0.0.1:8123. Start it in a network namespace of its own."""

import fcntl
import socket
import struct
import subprocess
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

SET_INTERFACE_FLAGS = 0x8914
UP = 1

with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
threading.Thread(target=HTTPServer(("127.0.0.1", 8123), SimpleHTTPRequestHandler).serve_forever, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
