"""HTTP servers on loopback: Debian's nginx, and a mock that records requests and misbehaves on demand."""
import gzip
import hashlib
import os
import re
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

from harness import eventually, run

GIVEN_PORTS = set()


def free_port():
    """Never the same twice, since the last one may not be in use yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in GIVEN_PORTS:
            GIVEN_PORTS.add(port)
            return port


def is_listening(port):
    socket.create_connection(("127.0.0.1", port)).close()
    return True


def network_variables():
    """The variables that could send a request, or credentials, somewhere that a test did not choose."""
    return [name for name in os.environ
            if re.search(r"^AWS_|_PROXY$|^BUNDLEFS_TOKEN|^SSL_CERT_|^CURL_CA_", name.upper())]


class Nginx:
    """Serves `root` at `url` and `tls_url`. Under /whole/ it has no ranges, and under /gzip/ it compresses too."""

    def __init__(self, folder, root, extra="", modules=""):
        folder.mkdir()
        self.folder, self.port, self.tls_port = folder, free_port(), free_port()
        self.url, self.tls_url = f"http://127.0.0.1:{self.port}", f"https://127.0.0.1:{self.tls_port}"
        self.certificate = folder / "certificate.pem"
        run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes",
            "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-days", 2,
            "-keyout", folder / "key.pem", "-out", self.certificate)
        temporary = "".join(f"{kind}_temp_path tmp;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        (folder / "nginx.conf").write_text(f"""
            {modules} daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                {temporary} sendfile on; keepalive_requests 100000;
                log_format counts '$body_bytes_sent $connection $uri'; access_log access.log counts;
                server {{
                    listen 127.0.0.1:{self.port}; listen 127.0.0.1:{self.tls_port} ssl http2;
                    ssl_certificate certificate.pem; ssl_certificate_key key.pem;
                    root {root}; {extra}
                    location /whole/ {{ alias {root}/; max_ranges 0; }}
                    location /gzip/ {{ alias {root}/; max_ranges 0; gzip on; gzip_types *; }}
                }}
            }}""")
        self.start()

    def start(self):
        self.process = subprocess.Popen(["/usr/sbin/nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "error.log"])
        eventually(lambda: is_listening(self.tls_port))

    def stop(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        """(bytes, connection, path) of each finished request."""
        lines = [line.split(" ", 2) for line in (self.folder / "access.log").read_text().splitlines()]
        return [(int(size), connection, path) for size, connection, path in lines]

    def sent(self):
        return sum(size for size, _, _ in self.log())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, request):
        file = self.server.root / request.path.lstrip("/")
        if not file.is_file():
            return SimpleNamespace(status=404, headers={}, body=b"not found", cut=None)
        body = file.read_bytes()
        headers = {"ETag": '"%s"' % hashlib.md5(repr((file.stat().st_mtime_ns, len(body))).encode()).hexdigest()}
        reply = SimpleNamespace(status=200, headers=headers, body=body, whole=body, cut=None)
        if request.range:
            set_range(reply, *request.range)
        return reply

    def do_GET(self):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        request = SimpleNamespace(target=self.path, path=unquote(urlsplit(self.path).path), headers=self.headers,
                                  range=wanted and (int(wanted[1]), int(wanted[2]) + 1), time=time.monotonic())
        self.server.requests.append(request)
        reply = self.answer(request)
        self.server.fault(request, reply)
        try:
            self.send_response(reply.status)
            for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.close_connection = reply.cut is not None
            self.server.sizes.append(len(reply.body[:reply.cut]))
            self.wfile.write(reply.body[:reply.cut])
        except OSError:
            self.close_connection = True


class Mock(ThreadingHTTPServer):
    """Serves `root`, and refuses HEAD. `fault(request, reply)` may change each reply, or hold it up."""
    request_queue_size = 128

    def __init__(self, root, host="127.0.0.1"):
        super().__init__((host, 0), Handler)
        self.root, self.requests, self.sizes, self.url = root, [], [], f"http://{host}:{self.server_port}"
        self.fault, self.released = behave, threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A client may hang up at any time."""

    def hang(self, *_):
        """A fault: no answer until `released` is set."""
        self.released.wait(60)

    def sent(self):
        return sum(self.sizes)

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()


def set_range(reply, start, end):
    reply.status, reply.body = 206, reply.whole[start:end]
    reply.headers["Content-Range"] = f"bytes {start}-{start + len(reply.body) - 1}/{len(reply.whole)}"


def behave(request, reply):
    pass


def answer_with(status, **headers):
    def fault(request, reply):
        reply.status, reply.body = status, b"no"
        reply.headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return fault


def ignore_ranges(request, reply):
    reply.status, reply.body = 200, reply.whole
    reply.headers.pop("Content-Range", None)


def shift_openly(request, reply):
    set_range(reply, request.range[0] + 1, request.range[1] + 1)


def shift_secretly(request, reply):
    reply.body = reply.body[1:] + b"\0"


def compress_openly(request, reply):
    reply.body, reply.headers["Content-Encoding"] = gzip.compress(reply.body, 1), "gzip"


def compress_secretly(request, reply):
    reply.body = gzip.compress(reply.body, 1)


def cut(request, reply):
    reply.cut = 1000


def shorten(request, reply):
    reply.body = reply.body[:1000]


def swap(request, reply):
    reply.body = bytes(len(reply.body))


def show_a_page(request, reply):
    reply.status, reply.headers, reply.body = 200, {}, b"<html>Please log in</html>"


def for_the_next(count, fault):
    """Applies a fault to so many requests, and then behaves."""
    turns = iter(range(count))
    return lambda request, reply: next(turns, None) is not None and fault(request, reply)
