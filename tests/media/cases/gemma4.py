from dataclasses import dataclass, replace

import numpy as np

from families.cases.gemma import EDGE, GEMMA4, GEMMA4_WEIGHTS, KEYS_AS_VALUES
from media.case import Files, Looking, media_case

BEGIN, IMAGE, END = MARKERS = ["<|image>", "<|image|>", "<image|>"]
PATCH, SQUARE, BUDGET = 4, 3, 70


@dataclass(frozen=True)
class Gemma4Looking(Looking):
    """The whole processor needs torchvision for its videos, so this does its work with the one for Pillow."""

    marker: str = IMAGE
    max_tokens: int = 0
    budget: int | None = None  # that `max_tokens` should choose
    unified: bool = False  # Its processor gives the same pixels, with each square as one patch.

    def inputs(self, folder):
        import torch
        import transformers
        from PIL import Image

        options = {"max_soft_tokens": self.budget} if self.budget else {}
        options |= {"patch_size": PATCH * SQUARE, "pooling_kernel_size": 1} if self.unified else {}
        processor = transformers.Gemma4ImageProcessorPil.from_pretrained(folder, **options)
        inputs = dict(processor(list(map(Image.fromarray, self.items)), return_tensors="pt"))
        first, *rest = self.text.split(IMAGE)
        counts = map(int, inputs.pop("num_soft_tokens_per_image"))
        text = first + "".join(BEGIN + IMAGE * count + END + after for count, after in zip(counts, rest, strict=True))
        ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(folder).encode(text, add_special_tokens=False)])
        return inputs | {"input_ids": ids, "mm_token_type_ids": (ids == FILES.id_of(IMAGE)).long()}

    def forward(self, model, _):
        import torch

        inputs = self.inputs(model.name_or_path)
        if self.unified:  # Left to itself, it would also see ahead in the full layers, against its own documentation.
            rows = torch.empty(*inputs["input_ids"].shape, 0)
            inputs["attention_mask"] = model.create_masks_for_generate(
                model.config, rows, None, None, None, inputs["mm_token_type_ids"]
            )
        return model(**inputs, use_cache=False).logits[0]

    def handles(self, model):
        from llama._native.media import MediaHandle

        return [MediaHandle.image(model._handle, item, self.max_tokens) for item in self.items]


FILES = Files(
    MARKERS,
    {
        "image_processor_type": "Gemma4ImageProcessor",
        "patch_size": PATCH,
        "pooling_kernel_size": SQUARE,
        "max_soft_tokens": BUDGET,
    },
)
N_VOCAB = FILES.text_config["vocab_size"]
TEXT = GEMMA4 | {"vocab_size": N_VOCAB, "max_position_embeddings": 4096}
BIDIRECTIONAL = TEXT | KEYS_AS_VALUES | {"hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"}
# Full layers that saw ahead would show only in a layer after them.
BIDIRECTIONAL |= {"num_hidden_layers": 4, "layer_types": GEMMA4["layer_types"] * 2}
CAUSAL = {"use_bidirectional_attention": None}
TOWER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "patch_size": PATCH,
    "position_embedding_size": SQUARE * BUDGET,
}
AUDIO_TOWER = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "subsampling_conv_channels": [8, 4],
    "output_proj_dims": 16,
}
MODEL = {"model_type": "gemma4", "image_token_id": FILES.id_of(IMAGE)}

WEIGHTS = {
    r"vision.*q_norm": lambda noise: 0.5 + 0.1 * noise,
    r"put_min": lambda noise: np.asarray(-1 + 0.3 * noise),
    r"put_max": lambda noise: np.asarray(1 + 0.3 * noise),
    r"position_embedding_table": lambda noise: 0.5 * noise,
    r"std_bias": lambda noise: 4 * noise,
    **GEMMA4_WEIGHTS,
}

CASES = {
    "gemma4": media_case(
        MODEL
        | {
            "text_config": BIDIRECTIONAL,
            "vision_config": TOWER | {"standardize": True, "num_key_value_heads": 1, "head_dim": 24},
        },
        FILES,
        Gemma4Looking(max_tokens=279, budget=140),
        WEIGHTS,
        controls=[CAUSAL],
    ),
    "gemma4-edge": media_case(
        MODEL
        | {
            "text_config": TEXT | EDGE | {"vocab_size_per_layer_input": N_VOCAB},
            "vision_config": TOWER | {"use_clipped_linears": True},
            "audio_config": AUDIO_TOWER,
        },
        FILES,
        Gemma4Looking(sizes=[(90, 50), (400, 3), (2, 171), (120, 84)]),
        WEIGHTS,
        controls=[{"use_bidirectional_attention": "vision"}],
    ),
    "gemma4-unified": media_case(
        MODEL
        | {
            "model_type": "gemma4_unified",
            "text_config": BIDIRECTIONAL | {"model_type": "gemma4_unified_text"},
            "vision_config": {"patch_size": PATCH, "mm_embed_dim": 48, "output_proj_dims": 48, "mm_posemb_size": 70},
            "audio_config": {"audio_embed_dim": 16},
        },
        replace(FILES, preprocessor=FILES.preprocessor | {"image_processor_type": "Gemma4UnifiedImageProcessor"}),
        Gemma4Looking(unified=True),
        WEIGHTS,
        controls=[CAUSAL],
    ),
}
