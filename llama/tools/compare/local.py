"""A configuration's turn in this process."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Any

from llama._placement import sizes_among
from llama.context import Context
from llama.model import Model, media_of
from llama.sampler import Sampler
from llama.speculation import Speculation
from llama.tools.compare.plan import EngineConfig, Test, keywords_of
from llama.tools.load import Reply
from llama.traffic import WeightTraffic


class Local:
    def __init__(self, config: EngineConfig, model: Model, context: Context, sampler: Sampler) -> None:
        self._model, self._context, self._sampler = model, context, sampler
        self.about: dict[str, Any] = {
            "model": str(model.path),
            "settings": config.settings,
            "placement": model.placement,
            "n_threads": context.n_threads,
        }

    def ask(self, test: Test) -> Reply:
        media_of(self._model).clear()  # Another test may have had the same image.
        reply = Reply(perf_counter())
        for chunk in self._context.stream_chat(test.messages, self._sampler, max_tokens=test.max_tokens):
            if chunk.tokens:
                reply.arrivals.append(perf_counter())
            if usage := chunk.usage:
                reply.prompt_tokens, reply.cached_tokens = usage.prompt_tokens, usage.cached_tokens
                reply.completion_tokens = usage.completion_tokens
        return reply

    def traffic(self) -> WeightTraffic:
        return self._context.traffic


@contextmanager
def loaded(config: EngineConfig, has_images: bool) -> Iterator[Local]:
    """All its memory goes back at the end, so the next is placed as if it were alone."""
    loading, running = (_among(config.settings, kind) for kind in (Model, Context))
    if not has_images:
        loading.setdefault("mmproj", False)
    with ExitStack() as stack:
        try:
            if isinstance(speculation := running.get("speculation"), dict):
                options = _among(speculation, Speculation)
                if "model" in speculation:
                    options["source"] = stack.enter_context(
                        Model(speculation["model"], mmproj=False, device=loading.get("device"))
                    )
                running["speculation"] = Speculation(**options)
            model = stack.enter_context(Model(config.model, **{"room_for": sizes_among(running), **loading}))
            context = stack.enter_context(Context(model, **running))
        except TypeError as error:  # The file's mistake, not a program's.
            raise ValueError(str(error)) from None
        yield Local(config, model, context, stack.enter_context(Sampler(model, temperature=0, ignore_eos=True)))


def _among(settings: Mapping[str, Any], kind: type) -> dict[str, Any]:
    return {key: settings[key] for key in keywords_of(kind) if key in settings}
