"""A proxy on loopback that speaks CONNECT and SOCKS5, and leads only to one test server."""

import select
import socket
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer


class Handler(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        is_socks = self.rfile.read(1) == b"\5"
        self.server.targets.append(self.socks() if is_socks else self.connect())
        if self.server.refusal:
            return
        with socket.create_connection(self.server.upstream) as upstream:
            other = {upstream: self.connection, self.connection: upstream}
            while True:
                [ready, *_], _, _ = select.select(other, [], [])
                if not (data := ready.recv(1 << 16)):
                    return
                other[ready].sendall(data)

    def socks(self):
        read = self.rfile.read
        read(read(1)[0])
        self.wfile.write(b"\5\0")
        host = read(read(1)[0]).decode() if read(4)[3] == 3 else socket.inet_ntoa(read(4))
        port = int.from_bytes(read(2), "big")
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        return f"{host}:{port}"

    def connect(self):
        target = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 %s\r\n\r\n" % (self.server.refusal or b"200 OK"))
        return target


class Proxy(ThreadingTCPServer):
    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = server.server_address
        self.address = f"127.0.0.1:{self.server_address[1]}"
        # What each client asked for.
        self.targets = []
        # The status with which it refuses CONNECT.
        self.refusal = None
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
