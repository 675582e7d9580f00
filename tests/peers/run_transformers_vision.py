"""Saves a prompt's tokens, the greedy reply and its float32 logits: REPOSITORY IMAGE QUESTION OUT.npz"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image


def main(repository, image, question, out):
    processor = transformers.AutoProcessor.from_pretrained(repository)
    model = transformers.AutoModelForImageTextToText.from_pretrained(repository, dtype=torch.float32).eval()
    content = [{"type": "image", "image": Image.open(image)}, {"type": "text", "text": question}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    done = model.generate(
        **inputs, max_new_tokens=48, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    prompt = inputs["input_ids"][0].numpy()
    with Path(out).open("wb") as file:
        np.savez(
            file,
            prompt=np.where(prompt == model.config.image_token_id, -1, prompt),
            reply=done.sequences[0, len(prompt) :].numpy(),
            logits=torch.cat(done.logits).numpy(),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
