import re
from pathlib import Path

import httpx
import pytest

from llama.server import web
from support.servers import running

STATIC = Path(web.__file__).with_name("static")
TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@pytest.fixture(scope="module")
def keyless(tiny):
    """A client with no key, of a server that wants one."""
    with running(tiny, access={"api_keys": ("secret",)}) as server, httpx.Client(base_url=server.url) as client:
        yield client


def test_the_page_leads_to_every_file_and_each_comes_without_a_key(keyless):
    page = keyless.get("/")
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    wanted, seen = set(re.findall(r'(?:src|href)="web/([^"]+)"', page.text)), {"index.html"}
    while wanted:
        seen.add(name := wanted.pop())
        response = keyless.get(f"/web/{name}")
        assert response.content == (STATIC / name).read_bytes()
        assert response.headers["content-type"].startswith(TYPES[Path(name).suffix])
        wanted |= set(re.findall(r'from "\./([^"]+)"', response.text)) - seen
    assert seen == {path.name for path in STATIC.iterdir()}
    assert keyless.get("/props").status_code == 401


def test_the_policy_allows_only_our_own_files(keyless):
    headers = keyless.head("/").headers
    policy = dict(rule.split(" ", 1) for rule in headers["content-security-policy"].split("; "))
    assert policy.pop("require-trusted-types-for") == "'script'"
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert (policy.pop("img-src"), policy.pop("media-src")) == ("'self' data:", "data:")
    assert set(policy.values()) == {"'none'", "'self'"}
    assert headers["x-content-type-options"] == "nosniff"


def test_an_unchanged_file_is_not_sent_again(keyless):
    known = {"If-None-Match": keyless.get("/web/app.js").headers["etag"]}
    assert keyless.get("/web/app.js", headers=known).status_code == 304
    assert keyless.get("/web/api.js", headers=known).status_code == 200


@pytest.mark.parametrize(
    "name", ["missing.js", "index.html", "..%2Froutes.py", "..%5Croutes.py", "%2E%2E", "app.js%00"]
)
def test_nothing_else_is_served(keyless, name):
    assert keyless.get(f"/web/{name}").status_code == 404
