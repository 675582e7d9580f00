"""Flags of llama.cpp's that have no counterpart here, each with the reason."""

_REASONS = {
    "--mlock --mmap --no-mmap --numa": "only --no-repack changes how the weights are held",
    "-ot --override-tensor": "tensors are placed by -ngl, --cpu-moe and --n-cpu-moe",
    "-fa --flash-attn": "attention is always fused",
    "-st --single-turn": "with -p there is one turn, unless -i asks for more",
    "--no-display-prompt --display-prompt": "the prompt is never printed",
    "-e --escape --no-escape": "backslashes are always plain text",
    "-co --color --simple-io": "the style follows the terminal",
    "--no-webui --webui": "the web chat is always at /, and can do only what the API can",
    "--no-warmup": "there is no warm-up",
    "-tb --threads-batch --threads-http": "-t counts the threads for all the work",
    "--cache-reuse --cache-ram -cram --slot-prompt-similarity -sps": "prefixes are always reused, within -c",
    "-kvu --kv-unified --cont-batching": "requests always share batches and one context",
    "--context-shift --no-context-shift --keep": "a full context always ends the reply",
    "--reasoning-format": "reasoning is always kept apart from the answer",
    "--log-disable -v --verbose": "little is logged",
}

NEEDLESS = {flag: reason for flags, reason in _REASONS.items() for flag in flags.split()}
