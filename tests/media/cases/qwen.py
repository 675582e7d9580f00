from dataclasses import dataclass, replace

from families.cases import qwen, qwen35
from media.case import Files, Looking, media_case

OPENING, PAD, CLOSING = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"


@dataclass(frozen=True)
class Gridded(Looking):
    marker: str = OPENING + PAD + CLOSING
    # One to round, one to shrink, one to enlarge and a sliver. Each of the first two has windows of four sizes.
    sizes: tuple[tuple[int, int], ...] = ((182, 154), (310, 500), (20, 9), (290, 17))

    def inputs(self, folder):
        """The whole processor would need torchvision."""
        import torch
        from PIL import Image
        from transformers import AutoTokenizer, Qwen2VLImageProcessorPil

        images = Qwen2VLImageProcessorPil.from_pretrained(folder)(
            list(map(Image.fromarray, self.items)), return_tensors="pt"
        )
        first, *rest = self.text.split(PAD)
        counts = images["image_grid_thw"].prod(1) // 4
        text = first + "".join(PAD * int(count) + after for count, after in zip(counts, rest, strict=True))
        ids = torch.tensor([AutoTokenizer.from_pretrained(folder).encode(text, add_special_tokens=False)])
        return {**images, "input_ids": ids, "mm_token_type_ids": (ids == OLDER.id_of(PAD)).int()}


PREPROCESSOR = {"image_processor_type": "Qwen2VLImageProcessor", "temporal_patch_size": 2, "merge_size": 2}
OLDER = Files(
    [OPENING, PAD, CLOSING, "<|video_pad|>"],
    PREPROCESSOR | {"patch_size": 14, "min_pixels": 3136, "max_pixels": 60 * 28 * 28},
)
NEWER = replace(
    OLDER,
    preprocessor=PREPROCESSOR
    | {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    | {"size": {"shortest_edge": 6 * 32 * 32, "longest_edge": 50 * 32 * 32}},
)
IDS = {
    "vision_start_token_id": OLDER.id_of(OPENING),
    "image_token_id": OLDER.id_of(PAD),
    "vision_end_token_id": OLDER.id_of(CLOSING),
    "video_token_id": OLDER.id_of("<|video_pad|>"),
}
TOWER = {"num_heads": 2, "spatial_merge_size": 2, "temporal_patch_size": 2}
TOWER_2 = TOWER | {"depth": 2, "embed_dim": 32, "mlp_ratio": 3, "hidden_size": 64, "in_chans": 3, "patch_size": 14}
# These two have heads of the published sizes, 80 and 72.
TOWER_25 = TOWER | {
    "depth": 6,
    "hidden_act": "silu",
    "hidden_size": 160,
    "intermediate_size": 52,
    "out_hidden_size": 64,
    "in_chans": 3,
    "patch_size": 14,
    "window_size": 112,
    "fullatt_block_indexes": [2, 5],
}
TOWER_3 = TOWER | {
    "depth": 4,
    "hidden_act": "gelu_pytorch_tanh",
    "hidden_size": 144,
    "intermediate_size": 48,
    "out_hidden_size": 64,
    "in_channels": 3,
    "patch_size": 16,
    "num_position_embeddings": 49,
    "deepstack_visual_indexes": [1, 2],
}
SMALL_TOWER_3 = TOWER_3 | {"depth": 2, "hidden_size": 32}
VOCABULARY = {name: OLDER.text_config[name] for name in ("vocab_size", "max_position_embeddings")}
FLAT = qwen.QWEN25_VL | VOCABULARY | IDS
TEXT_3 = qwen.QWEN3_VL_TEXT | VOCABULARY


def hybrid(text, **options):
    text = text | VOCABULARY | {"num_hidden_layers": 2, "full_attention_interval": 2}
    config = qwen35.with_vision(text, vision_config=SMALL_TOWER_3 | {"deepstack_visual_indexes": []}) | IDS
    weights = {r"visual.*norm\d?\.weight": lambda noise: 1 + 0.3 * noise, **qwen35.WEIGHTS}
    return media_case(config, NEWER, Gridded(), weights, **options)


CASES = {
    "qwen2vl": media_case(FLAT | {"model_type": "qwen2_vl", "vision_config": TOWER_2}, OLDER, Gridded()),
    "qwen25vl": media_case(
        FLAT | {"vision_config": TOWER_25},
        OLDER,
        Gridded(),
        controls=[
            {"rope_scaling": qwen.SECTIONS | {"mrope_section": [3, 2, 3]}},
            {"vision_config": TOWER_25 | {"window_size": 168}},
        ],
    ),
    "qwen3vl": media_case(
        qwen.qwen3_vl("qwen3_vl", TEXT_3 | {"num_hidden_layers": 3}, TOWER_3) | IDS,
        NEWER,
        Gridded(),
        controls=[{"rope_scaling": qwen.INTERLEAVED | {"mrope_section": [14, 1, 1]}}],
    ),
    "qwen3vlmoe": media_case(
        qwen.qwen3_vl("qwen3_vl_moe", TEXT_3 | qwen.VL_EXPERTS, SMALL_TOWER_3 | {"deepstack_visual_indexes": [1]})
        | IDS,
        NEWER,
        Gridded(),
        layout=qwen.with_transposed_experts,
    ),
    "qwen35": hybrid(qwen35.QWEN35),
    "qwen35moe": hybrid(qwen35.QWEN35_MOE, layout=qwen35.with_stacked_experts),
}
