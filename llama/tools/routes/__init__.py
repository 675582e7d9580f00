"""Records which experts a model's tokens choose, and works out what a cache of experts would gain."""

from llama.tools.routes.analysis import Analysis, analyze
from llama.tools.routes.prediction import Machine
from llama.tools.routes.recording import Recorder, record_reading, record_writing
from llama.tools.routes.replays import Cache, Replay, replay
from llama.tools.routes.trace import Trace
from llama.tools.routes.trace_file import read_trace, write_trace

__all__ = [
    "Analysis",
    "Cache",
    "Machine",
    "Recorder",
    "Replay",
    "Trace",
    "analyze",
    "read_trace",
    "record_reading",
    "record_writing",
    "replay",
    "write_trace",
]
