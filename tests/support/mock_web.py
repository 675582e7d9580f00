"""A stand-in on loopback for the Hub's search and for the leaderboards, which follows their documented replies."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

PAGE_SIZE = 3
LIVEBENCH = "/raw.githubusercontent.com/LiveBench/new-livebench/HEAD"
AIDER = "/raw.githubusercontent.com/Aider-AI/aider/HEAD/aider/website/_data/polyglot_leaderboard.yml"
ANALYSIS = "/artificialanalysis.ai/leaderboards/models"
ROWS = "/datasets-server.huggingface.co/rows"
# Models of the bundled catalogue, from the best down, by which a board's scale is linked.
ANCHORS = ["Qwen3.8-27B", "Qwen3.6-27B", "gemma-4-31B-it", "Qwen3.5-9B", "Qwen3-14B", "Qwen3-0.6B"]


def config(layers=32, **more):
    """With 32 layers it has 8 billion parameters."""
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
    return (
        sizes
        | {"model_type": "llama", "vocab_size": 128256, "num_hidden_layers": layers, "max_position_embeddings": 32768}
        | more
    )


def checkpoint(repo, n_params=8_030_000_000, *, base=None, model_type="llama", **more):
    return {
        "id": repo,
        "downloads": 10_000,
        "gated": False,
        "pipeline_tag": "text-generation",
        "tags": ["conversational", *([f"base_model:{base}", f"base_model:finetune:{base}"] if base else [])],
        "config": {"model_type": model_type},
        "safetensors": {"parameters": {"BF16": n_params}, "total": n_params},
        "siblings": [{"rfilename": "config.json"}, {"rfilename": "model.safetensors", "size": 2 * n_params}],
    } | more


def packaged(repo, *quants, n_params=8_030_000_000, base=None, architecture="llama", **more):
    return {
        "id": repo,
        "downloads": 10_000,
        "gated": False,
        "tags": ["gguf", "conversational", *([f"base_model:quantized:{base}"] if base else [])],
        "gguf": {"total": n_params, "architecture": architecture, "context_length": 32768},
        "siblings": [{"rfilename": f"model-{quant}.gguf", "size": 4_321_000_000} for quant in quants],
    } | more


def analysis_page(records):
    """Its data is a text in pieces, which are cut anywhere."""
    text = '1:HL["/style.css"]\n2:' + json.dumps(["$", "div", None, {"models": records}]) + "\n"
    pieces = [text[start : start + 97] for start in range(0, len(text), 97)]
    return "<html>" + "".join(f"<script>self.__next_f.push([1,{json.dumps(piece)}])</script>" for piece in pieces)


class MockWeb(ThreadingHTTPServer):
    request_queue_size = 64  # All the sources are read at once, and a dropped connection waits a second.

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models = []
        self.configs = {}
        self.pages = {}
        self.datasets = {}
        self.refusals = {}  # for a part of an address, the statuses to answer first
        self.hanging = None  # a part of the addresses that get no answer
        self.requests = []
        self.authorized = []  # the requests that bore a token
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def list_on_boards(self, names):
        """Every board then has these models, from the best down."""
        figures = {name: 60 - 5 * place for place, name in enumerate(names)}
        records = [{"name": f"{name} (Reasoning)", "intelligenceIndex": value} for name, value in figures.items()]
        self.pages[ANALYSIS] = analysis_page(records)
        self.pages[f"{LIVEBENCH}/src/lib/constants.js"] = 'const RELEASES = [\n"2026-01-08", "2026-06-25",\n];'
        for release in "2026_01_08", "2026_06_25":
            rows = "".join(f"{name.lower()},{value},{value + 10},{value + 20}\n" for name, value in figures.items())
            self.pages[f"{LIVEBENCH}/public/table_{release}.csv"] = (
                f"model,python,olympiad,amps\n{rows}unfinished,1,,\n"
            )
            categories = {"Coding": ["python"], "Mathematics": ["olympiad", "amps"]}
            self.pages[f"{LIVEBENCH}/public/categories_{release}.json"] = json.dumps(categories)
        self.pages[AIDER] = "".join(
            f"- dirname: run\n  model: {name}\n  pass_rate_1: 1.0\n  pass_rate_2: {value}\n\n"
            for name, value in figures.items()
        )
        self.datasets = {
            "mathewhe/chatbot-arena-elo": [{"Model": name, "Arena Score": 1000 + x} for name, x in figures.items()],
            "open-llm-leaderboard/contents": [{"fullname": f"o/{name}", "Average ⬆️": x} for name, x in figures.items()],
        }

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that has given up is no news."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        web, address = self.server, urlsplit(self.path)
        web.requests.append(self.path)
        web.authorized += [self.path] * ("Authorization" in self.headers)
        query = {name: values[-1] for name, values in parse_qs(address.query).items()}
        if web.hanging is not None and web.hanging in self.path:
            return web.stopping.wait()
        for part, statuses in web.refusals.items():
            if part in self.path and statuses:
                return self._answer(statuses.pop(), {"Retry-After": "0", "RateLimit": '"api";r=0;t=0'})
        if address.path in web.pages:
            return self._answer(200, body=web.pages[address.path])
        if address.path == ROWS:
            rows, start = web.datasets.get(query["dataset"], []), int(query["offset"])
            page = [{"row": row} for row in rows[start : start + min(int(query["length"]), 100)]]
            return self._answer(200, body=json.dumps({"rows": page, "num_rows_total": len(rows)}))
        if address.path == "/api/models":
            return self._search(query)
        return self._repository(address.path)

    def _search(self, query):
        found = [
            model
            for model in self.server.models
            if query.get("filter") in (None, *model.get("tags", []))
            and query.get("pipeline_tag") in (None, model.get("pipeline_tag"))
        ]
        start = int(query.get("cursor", 0))
        following = f"{self.server.url}/api/models?{urlencode(query | {'cursor': start + PAGE_SIZE})}"
        link = {"Link": f'<{following}>; rel="next"'} if start + PAGE_SIZE < len(found) else {}
        self._answer(200, link, json.dumps(found[start : start + PAGE_SIZE]))

    def _repository(self, path):
        repo = "/".join(path.removeprefix("/api/models").split("/")[1:3])
        model = next((model for model in self.server.models if model.get("id") == repo), None)
        if model and path.startswith("/api/"):
            return self._answer(200, body=json.dumps(model))
        if model and model.get("gated"):
            return self._answer(401, {"X-Error-Code": "GatedRepo"})
        if repo in self.server.configs and path.endswith("/resolve/main/config.json"):
            return self._answer(200, body=json.dumps(self.server.configs[repo]))
        return self._answer(404)

    def _answer(self, status, headers=None, body=""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(body.encode()))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        """Keeps the tests' stderr for the code under test."""
