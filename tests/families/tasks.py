"""What a case computes, and how each of the three implementations is asked for it.

Each runs under its own interpreter, so each method imports what it needs. All return one row for each position.
"""

import json
from dataclasses import dataclass

import numpy as np
from safetensors import safe_open


def some_tokens(count, seed=0):
    return (np.random.PCG64(seed).random_raw(count) % 250 + 5).tolist()


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


@dataclass(frozen=True)
class Decoder:
    """The logits after each token. Other kinds of model override the methods that differ."""

    auto_class: str = "AutoModelForCausalLM"
    length: int = 300  # several KV pages, and two of attention's segments

    @property
    def tokens(self):
        return some_tokens(self.length)

    def describe(self, folder):
        """Given config.json alone, returns that config and the tensors' shapes as transformers saves them."""
        import transformers

        config = transformers.AutoConfig.from_pretrained(folder)
        getattr(transformers, self.auto_class).from_config(config).save_pretrained(folder / "saved")
        with safe_open(folder / "saved" / "model.safetensors", "numpy") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in sorted(file.keys())}
        return json.loads((folder / "saved" / "config.json").read_text()), shapes

    def reference(self, folder):
        import torch
        import transformers

        model, report = getattr(transformers, self.auto_class).from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
        assert not report["missing_keys"], report
        with torch.no_grad():
            return self.forward(model.float().eval(), torch.tensor([self.tokens])).numpy()

    def forward(self, model, ids):
        return model(input_ids=ids, use_cache=False).logits[0]

    def llama_cpp(self, path):
        from llama_cpp import Llama

        # Only its plain attention sums in F32.
        model = Llama(str(path), n_ctx=self.length, n_threads=1, n_threads_batch=1, logits_all=True, flash_attn=False)
        model.eval(self.tokens)
        return model.scores[: self.length]

    def ours(self, path):
        import llama

        with llama.Model(path) as model, llama.Context(model, self.length, 1, n_ubatch=self.length) as context:
            return context.decode(self.tokens, all_logits=True)

    def check_same_bits(self, path, expected):
        """Other threads, batches and neighbours, and asking for fewer logits, change nothing."""
        import llama

        with llama.Model(path, repack=False) as model, llama.Context(model, self.length, 3, n_ubatch=50) as context:
            assert_same_bits(context.decode(self.tokens), expected[-1])

        with llama.Model(path) as model, llama.Context(model, self.length + 40, 2, n_seq_max=3) as context:
            cuts = np.cumsum([1, 1, 2, 5, 54, 1, 1, 13, 100, 1, 76, 1, 1, 3])
            logits = []
            for turn, piece in enumerate(np.split(self.tokens, cuts[cuts < self.length])):
                batch = {1: piece, 2 * (turn % 2): some_tokens(1 + turn % 3, turn)}
                logits.append(context.decode_batch(dict(sorted(batch.items())), all_logits=True)[1])
            assert_same_bits(np.concatenate(logits), expected)
