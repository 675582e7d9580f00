from dataclasses import replace

from media.case import Files, Looking, media_case

TOWER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 4,
}
COLOURS = {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.27, 0.3, 0.22]}

TILES = [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
IDEFICS3 = Files(
    ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *TILES],
    COLOURS
    | {
        "image_processor_type": "Idefics3ImageProcessor",
        "size": {"longest_edge": 96},
        "max_image_size": {"longest_edge": 32},
    },
    {"processor_class": "Idefics3Processor", "image_seq_len": 16},
)
IDEFICS3_CONFIG = {
    "model_type": "idefics3",
    "image_token_id": IDEFICS3.id_of("<image>"),
    "scale_factor": 2,
    "vision_config": TOWER,
    "text_config": IDEFICS3.text_config | {"model_type": "llama"},
}

GEMMA3_MARKERS = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
GEMMA3 = Files(
    list(GEMMA3_MARKERS.values()),
    {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 34, "width": 34}},
    {"processor_class": "Gemma3Processor", "image_seq_length": 16},
    {"extra_special_tokens": GEMMA3_MARKERS},
)

CLIP = COLOURS | {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
FEATURES = {"patch_size": 4, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
LLAVA = Files(
    ["<image>"], CLIP | {"image_processor_type": "CLIPImageProcessor"}, FEATURES | {"processor_class": "LlavaProcessor"}
)
LLAVA_CONFIG = {
    "model_type": "llava",
    "image_token_index": LLAVA.id_of("<image>"),
    "vision_config": TOWER | {"model_type": "clip_vision_model", "num_hidden_layers": 3},
    "text_config": LLAVA.text_config | {"model_type": "llama"},
}
CANVASES = {"image_grid_pinpoints": [[32, 64], [64, 32], [64, 64], [96, 32], [32, 96]]}

CASES = {
    "idefics3": media_case(IDEFICS3_CONFIG, IDEFICS3, Looking(sizes=[(190, 101), (23, 61), (5, 5)])),
    "idefics3-unsplit": media_case(
        IDEFICS3_CONFIG,
        replace(IDEFICS3, preprocessor=IDEFICS3.preprocessor | {"do_image_splitting": False}),
        Looking(),
    ),
    "gemma3": media_case(
        {
            "model_type": "gemma3",
            "image_token_index": GEMMA3.id_of("<image_soft_token>"),
            "mm_tokens_per_image": 16,
            "vision_config": TOWER | {"model_type": "siglip_vision_model", "image_size": 34, "vision_use_head": False},
            "text_config": GEMMA3.text_config
            | {
                "model_type": "gemma3_text",
                "head_dim": 32,
                "query_pre_attn_scalar": 32,
                "sliding_window": 24,
                "layer_types": ["sliding_attention", "full_attention"],
            },
        },
        GEMMA3,
        Looking(marker="<start_of_image>"),
        {r"(language_model.*|emb_)norm\.weight": lambda noise: 0.3 * noise},
    ),
    "llava": media_case(LLAVA_CONFIG, LLAVA, Looking()),
    "llava-padded": media_case(
        LLAVA_CONFIG | {"vision_feature_layer": -1},
        replace(LLAVA, preprocessor=CLIP | {"image_processor_type": "LlavaImageProcessor", "do_pad": True}),
        Looking(),
    ),
    "llava-next": media_case(
        LLAVA_CONFIG | CANVASES | {"model_type": "llava_next"},
        Files(
            ["<image>"],
            CLIP | CANVASES | {"image_processor_type": "LlavaNextImageProcessor"},
            FEATURES | {"processor_class": "LlavaNextProcessor"},
        ),
        Looking(sizes=[(90, 50), (23, 61), (200, 41)]),
    ),
}
