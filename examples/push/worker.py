"""A whole worker. The sidecar claims each job, renews its lease, and settles it by this answer."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Worker(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        email = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        has_address = isinstance(email, dict) and "to" in email
        if has_address:
            print(f"job {self.headers['ce-id']}: sending to {json.dumps(email['to'])}", flush=True)
        self.send_response(200 if has_address else 422)  # 422 sends it to the dead letter.
        self.end_headers()
        self.wfile.write(b"" if has_address else b"no address")


ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Worker).serve_forever()
