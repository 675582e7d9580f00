"""Serves the files of `static/`, and only those."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

from fastapi import APIRouter, HTTPException, Request, Response

_PAGE = "index.html"

# Not `mimetypes`: on Windows it reads the registry, which may call a script text/plain, and browsers then refuse it.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

_POLICY = [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",  # Attachments are data URLs, which ask nothing of any host.
    "media-src data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",  # Another site could otherwise lure a click onto the button that runs a tool.
    "require-trusted-types-for 'script'",  # With no policy allowed, the browser refuses to parse any string as HTML.
    "trusted-types 'none'",
]
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # Always revalidated, so that an upgrade never mixes old modules with new.
}

router = APIRouter(include_in_schema=False)


class _File(NamedTuple):
    content: bytes
    media_type: str
    etag: str


@functools.cache
def _files() -> dict[str, _File]:
    """By name. A request only ever picks from this table: it never names a path on disk."""
    files = {}
    for path in Path(__file__).with_name("static").iterdir():
        if media_type := _MEDIA_TYPES.get(path.suffix):
            content = path.read_bytes()
            files[path.name] = _File(content, media_type, f'"{hashlib.sha256(content).hexdigest()[:16]}"')
    return files


@router.api_route("/", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    return _respond(request, _files()[_PAGE])


@router.api_route("/web/{name}", methods=["GET", "HEAD"])
async def static_file(request: Request, name: str) -> Response:
    if name == _PAGE or name not in _files():  # The page's relative addresses work only from the root.
        raise HTTPException(404, "the web chat has no such file")
    return _respond(request, _files()[name])


def _respond(request: Request, file: _File) -> Response:
    headers = _HEADERS | {"ETag": file.etag}
    if file.etag in request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=headers)
    return Response(file.content, media_type=file.media_type, headers=headers)
