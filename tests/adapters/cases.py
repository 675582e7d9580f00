"""Seeded PEFT adapters for tiny models, and the command that stores PEFT's own logits for them.

cd tests && python -m adapters.cases
"""

import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from safetensors.numpy import save_file

from families.case import Case, all_cases, read_fixture, sample, worst_error
from families.tasks import some_tokens

FIXTURE = Path(__file__).with_name("peft_logits.json")
TOKENS = some_tokens(70)
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
TABLES = ["embed_tokens", "shared", "wte", "wpe"]


@dataclass(frozen=True)
class AdapterCase:
    base: str
    targets: list
    settings: dict = field(default_factory=dict)
    seed: int = 1
    prefix: str = ""  # of the modules' names, where the checkpoint leaves one out

    def write(self, folder, checkpoint=""):
        settings = {"peft_type": "LORA", "r": 4, "lora_alpha": 2, "target_modules": self.targets} | self.settings
        settings["base_model_name_or_path"] = str(checkpoint)
        shapes, tensors = read_fixture(self.base)["shapes"], {}
        if "lm_head" in self.targets:
            shapes.setdefault("lm_head.weight", shapes["model.embed_tokens.weight"])
        for name, shape in shapes.items():
            module, last = re.match(r"((?:.*\.)?(\w+))\.\w+$", name).groups()
            if last not in self.targets or len(shape) != 2:
                continue
            is_table, rank = last in TABLES, settings.get("rank_pattern", {}).get(last, settings["r"])
            rows, columns = shape[::-1] if is_table or settings.get("fan_in_fan_out") else shape
            for factor, size in {"A": (rank, columns), "B": (rows, rank)}.items():
                key = f"base_model.model.{self.prefix}{module}." + (
                    f"lora_embedding_{factor}" if is_table else f"lora_{factor}.weight"
                )
                tensors[key] = Case({}, seed=self.seed).tensor(key, size)
        folder.mkdir(exist_ok=True)
        (folder / "adapter_config.json").write_text(json.dumps(settings))
        save_file(tensors, folder / "adapter_model.safetensors")
        return folder


CASES = {
    "projections": AdapterCase("llama", PROJECTIONS),
    "tied-tables": AdapterCase("llama-rope-linear-mha-tied", ["embed_tokens", "lm_head"]),
    "patterns": AdapterCase(
        "llama",
        ["q_proj", "v_proj", "gate_proj"],
        {"use_rslora": True, "lora_alpha": 1, "rank_pattern": {"v_proj": 7}, "alpha_pattern": {"1.mlp.gate_proj": 5}},
        seed=2,
    ),
    "scaled-embedding": AdapterCase("granite", ["embed_tokens", "o_proj"]),
    "conv1d": AdapterCase(
        "gpt2", ["c_attn", "c_proj", "c_fc", "wte", "wpe"], {"fan_in_fan_out": True}, prefix="transformer."
    ),
    "fused": AdapterCase("phi-window", ["qkv_proj", "o_proj", "gate_up_proj", "down_proj"]),
    "reordered-heads": AdapterCase(
        "qwen35", [*PROJECTIONS, "in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]
    ),
    "one-row": AdapterCase("qwen3next", ["in_proj_qkvz", "in_proj_ba", "shared_expert_gate"]),
    "latent-heads": AdapterCase("deepseek2-lite", ["q_proj", "kv_a_proj_with_mqa", "kv_b_proj"]),
}


def peft_logits(case, folder):
    import peft
    import torch
    import transformers

    base = all_cases()[case.base].write_checkpoint(folder / "base", read_fixture(case.base)["shapes"])
    auto_class = getattr(transformers, all_cases()[case.base].task.auto_class)
    model = auto_class.from_pretrained(base, dtype=torch.float32).eval()
    with torch.no_grad():
        plain = model(input_ids=torch.tensor([TOKENS])).logits[0].numpy()
        model = peft.PeftModel.from_pretrained(model, case.write(folder / "adapter")).eval()
        adapted = sample(model(input_ids=torch.tensor([TOKENS])).logits[0].numpy())
    assert worst_error(plain, adapted) > 0.1
    return [[float(f"{value:.4g}") for value in row] for row in adapted]


if __name__ == "__main__":
    results = {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            results[name] = peft_logits(case, Path(folder))
    FIXTURE.write_text(json.dumps(results, separators=(",", ":")) + "\n")
