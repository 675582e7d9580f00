from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from media.case import Files, Looking, media_case

RATE = 16_000
CHUNK = 30 * RATE


def sound(n_samples, seed=0):
    """A sweep and noise, which fade over more than the spectrogram's range, so that its floor matters."""
    time = np.arange(n_samples) / RATE
    noise = np.random.PCG64(seed).random_raw(n_samples) % 1024 / 512 - 1
    sweep = np.sin(2 * np.pi * (3900 * time + 500 * np.sin(7 * time + seed)))
    return ((0.5 * sweep + 0.05 * noise) * 10 ** (1.5 * np.cos(11 * time) - 1.5 - time / 20)).astype(np.float32)


@dataclass(frozen=True)
class Listening(Looking):
    """A prompt with sounds of so many samples."""

    auto_class: str = "AutoModelForSeq2SeqLM"
    marker: str = "<|audio_bos|><|AUDIO|><|audio_eos|>"
    sizes: Sequence[int] = (23_456, 321, 9_280)
    kind = "audio"

    @property
    def items(self):
        return [sound(size, seed) for seed, size in enumerate(self.sizes)]

    def inputs(self, folder):
        import transformers

        processor = transformers.AutoProcessor.from_pretrained(folder)
        return processor(text=[self.text], audio=self.items, sampling_rate=RATE, return_tensors="pt")

    def handles(self, model):
        from llama._native.media import MediaHandle

        return [MediaHandle.audio(model._handle, item, RATE) for item in self.items]


@dataclass(frozen=True)
class ListeningInChunks(Listening):
    """Voxtral's processor takes only whole chats, through mistral-common, so this does its two steps."""

    marker: str = "[BEGIN_AUDIO][AUDIO]"

    def inputs(self, folder):
        import transformers

        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
        processor = transformers.VoxtralProcessor(extractor, tokenizer)
        features = processor._retrieve_input_features(self.items, **processor.audio_kwargs)
        runs = ("[BEGIN_AUDIO]" + "[AUDIO]" * 375 * -(-size // CHUNK) for size in self.sizes)
        text = self.text.replace(self.marker, "{}").format(*runs)
        return {"input_ids": tokenizer(text, return_tensors="pt").input_ids, "input_features": features}


EXTRACTOR = {"feature_extractor_type": "WhisperFeatureExtractor", "feature_size": 128}

QWEN2_AUDIO = Files(
    ["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"], EXTRACTOR, {"processor_class": "Qwen2AudioProcessor"}
)
QWEN2_AUDIO_CONFIG = {
    "model_type": "qwen2_audio",
    "audio_token_index": QWEN2_AUDIO.id_of("<|AUDIO|>"),
    "audio_config": {
        "model_type": "qwen2_audio_encoder",
        "d_model": 32,
        "encoder_ffn_dim": 48,
        "encoder_layers": 2,
        "encoder_attention_heads": 2,
    },
    "text_config": QWEN2_AUDIO.text_config | {"model_type": "qwen2"},
}

VOXTRAL = Files(["[AUDIO]", "[BEGIN_AUDIO]"], EXTRACTOR | {"feature_size": 80})
VOXTRAL_CONFIG = {
    "model_type": "voxtral",
    "audio_token_id": VOXTRAL.id_of("[AUDIO]"),
    "audio_config": {
        "model_type": "voxtral_encoder",
        "hidden_size": 40,  # With a power of two, llama.cpp miscounts its vectors.
        "intermediate_size": 160,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_mel_bins": 80,
    },
    "text_config": VOXTRAL.text_config
    | {"model_type": "llama", "head_dim": 16, "rope_theta": 1e8, "rms_norm_eps": 1e-5},
}

CASES = {
    "qwen2-audio": media_case(QWEN2_AUDIO_CONFIG, QWEN2_AUDIO, Listening()),
    "voxtral": media_case(VOXTRAL_CONFIG, VOXTRAL, ListeningInChunks(sizes=[CHUNK + 200_001, 23_456])),
}
