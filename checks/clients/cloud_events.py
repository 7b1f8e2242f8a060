"""A handler that prints what the CloudEvents project's own SDK reads in each request."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

from cloudevents.core.bindings.http import HTTPMessage, from_http_event


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        event = from_http_event(HTTPMessage(headers=dict(self.headers), body=body))
        read = {**event.get_attributes(), "data": event.get_data()}
        print(json.dumps(read, default=lambda time: time.timestamp()), flush=True)
        self.send_response(204)
        self.end_headers()


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
