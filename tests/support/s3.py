"""moto's S3 server on loopback, which a test can take down."""

import logging
import threading
from contextlib import contextmanager

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from support.clusters import S3_ENVIRONMENT


class S3:
    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.down, self.refused, self.requests = False, 0, []

    def __call__(self, environ, start_response):
        if not self.down:
            self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
            return self._moto(environ, start_response)
        self.refused += 1
        start_response("503 Slow Down", [("Content-Type", "application/xml"), ("Connection", "close")])
        return [b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"]

    def uri(self, key):
        return (
            f"s3://{self.bucket}/{key}?endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"
        )


@contextmanager
def serve(monkeypatch):
    for name, value in S3_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = S3()
    server = make_server("127.0.0.1", 0, s3, threaded=True)
    s3.port, s3.bucket = server.port, f"bucket-{server.port}"  # moto's buckets last as long as the process
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        boto3.client("s3", endpoint_url=f"http://127.0.0.1:{s3.port}").create_bucket(Bucket=s3.bucket)
        yield s3
    finally:
        server.shutdown()
        server.server_close()
