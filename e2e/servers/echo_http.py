"""Answers every HTTP request on ADDRESS:8080 with that request, as JSON.

/status/N answers with that status, /redirect?URL and /moved?URL redirect with 307 and 301,
/bytes/N has N bytes, and /files/PATH is a file.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote


class Echo(BaseHTTPRequestHandler):
    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode("latin-1")
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {"method": self.command, "target": self.path, "headers": headers, "body": body}
        status, content, extra = 200, json.dumps(seen, indent=1).encode(), {}
        match self.path.replace("?", "/", 1).split("/", 2)[1:]:
            case ["status", code]:
                status = int(code)
            case ["redirect", target]:
                status, extra = 307, {"location": unquote(target)}
            case ["moved", target]:
                status, extra = 301, {"location": unquote(target)}
            case ["bytes", count]:
                content = b"x" * int(count)
            case ["files", path]:
                content = Path(path).read_bytes()
        self.send_response(status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(content),
            **extra,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_QUERY = do_COPY = answer


server = ThreadingHTTPServer((sys.argv[1], 8080), Echo)
print("listening", flush=True)
server.serve_forever()
