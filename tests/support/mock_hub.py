"""A stand-in for the Hugging Face Hub on loopback, which serves folders as repositories."""

import hashlib
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest


def use_as_hub(server, downloads, monkeypatch):
    """For this process and its children. A request of this one's to anywhere else fails the test."""
    from huggingface_hub import constants

    variables = {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(downloads), "NO_PROXY": "*", "no_proxy": "*"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name in ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
        monkeypatch.setattr(constants, name, True)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    # The library has read its variables already.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(downloads))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    look_up = socket.getaddrinfo

    def only_the_mock(host, port, *args, **options):
        if (host, port) != server.server_address:
            pytest.fail(f"a request was about to go to {host}:{port}")
        return look_up(host, port, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_mock)


class MockHub(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root  # holds org/repo folders
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.gated = set()
        self.status = None  # if set, the answer to every request
        self.takes_ranges = True
        self.ranges = []  # each a file, its first byte and its last
        self.requests = []
        self.downloads = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def add(self, repo_id, *files):
        """Makes a repository, in which each of `files` holds its own name."""
        folder = self.root / repo_id
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_text(file)
        return folder

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        path = unquote(urlsplit(self.path).path)
        parts = path.removeprefix("/api/models").strip("/").split("/")
        repo_id, file = "/".join(parts[:2]), "/".join(parts[4:])
        folder = hub.root / repo_id
        if hub.status:
            return self._answer(hub.status)
        if not folder.is_dir():
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})

        files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in sorted(folder.rglob("*")) if p.is_file()}
        revision = hashlib.sha1(b"".join(files.values())).hexdigest()
        if path.startswith("/api/"):
            listing = {"id": repo_id, "sha": revision, "siblings": [{"rfilename": name} for name in files]}
            return self._answer(200, {"Content-Type": "application/json"}, json.dumps(listing).encode())
        if repo_id in hub.gated:
            return self._answer(401, {"X-Error-Code": "GatedRepo"})
        if file not in files:
            return self._answer(404, {"X-Error-Code": "EntryNotFound"})
        if hub.takes_ranges and (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            first, last = map(int, wanted.groups())
            hub.ranges.append((file, first, last))
            return self._answer(206 if first < len(files[file]) else 416, body=files[file][first : last + 1])
        if self.command == "GET":
            hub.downloads.append(file)
        etag = hashlib.sha256(files[file]).hexdigest()
        return self._answer(200, {"X-Repo-Commit": revision, "ETag": f'"{etag}"'}, files[file])

    def do_HEAD(self):
        self.do_GET()

    def _answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        """Keeps the tests' stderr for the code under test."""
