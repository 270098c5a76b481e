"""An OTLP/HTTP receiver at HOST:PORT. It logs each request, and adds its body to a file named for the signal."""

import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        with open(Path(self.path).name, "ab") as file:
            file.write(self.rfile.read(int(self.headers["content-length"])))
        print(self.path, self.headers["content-type"], self.headers["authorization"], flush=True)
        self.send_response(200)
        self.end_headers()


host, port = sys.argv[1].split(":")
TCPServer.allow_reuse_address = True
server = TCPServer((host, int(port)), Receiver)
print("listening", flush=True)
server.serve_forever()
