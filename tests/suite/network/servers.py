"""Stand-ins for the servers of a host or of the world. They note what reaches them in a file named `seen`."""

import hashlib
import os
import socket
import socketserver
import sys
import threading

PLACE = sys.argv[1]
NAMES = {
    "one.test": "198.51.100.10",
    "two.test": "198.51.100.11",
    "deep.one.test": "203.0.113.5",
    "loopback.one.test": "127.0.0.1",
    "link.one.test": "169.254.77.1",
    "host.one.test": "198.51.100.1",
}


def note(text):
    with open("seen", "a") as seen:
        print(text, file=seen)


class Greeter(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(f"{PLACE}\n".encode())


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(1 << 16):
            self.request.sendall(data)


class Sink(socketserver.StreamRequestHandler):
    def handle(self):
        note(f"received {hashlib.sha256(self.rfile.read()).hexdigest()}")


class Datagram(socketserver.BaseRequestHandler):
    def handle(self):
        note("datagram")


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        query, server = self.request
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name = ".".join(labels).lower()
        note(f"asked {name}")
        record = b""
        if name in NAMES and query[at + 2] == 1:
            record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton(NAMES[name])
        header = query[:2] + bytes([0x81, 0x80 if name in NAMES else 0x83, 0, 1, 0, bool(record), 0, 0, 0, 0])
        server.sendto(header + query[12 : at + 5] + record, self.client_address)


class Tcp(socketserver.ThreadingTCPServer):
    request_queue_size = 1024


servers = [Tcp(("", port), handler) for port, handler in [(80, Greeter), (22, Greeter), (7, Echo), (9, Sink)]]
servers += [socketserver.UDPServer(("", port), handler) for port, handler in [(53, Names), (9, Datagram)]]
abstract = socket.socket(socket.AF_UNIX)
abstract.bind("\0stand-in")
abstract.listen()
if os.fork() == 0:
    for server in servers[1:]:
        threading.Thread(target=server.serve_forever).start()
    servers[0].serve_forever()
