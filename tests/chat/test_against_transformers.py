import pytest

import llama
from llama.chat.template import ChatTemplate
from llama.generation import tokenize_prompt
from llama.model import handle_of

CONVERSATIONS = [
    [("user", "Why is the sky blue?")],
    [("system", " Be brief.\n"), ("user", "Is 1 < 2? <b>é</b> 🦙"), ("assistant", "Yes.\n\n"), ("user", "  [1, 2]")],
]


@pytest.mark.peers
@pytest.mark.network
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"])
def test_prompts_have_the_same_tokens(name):
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)
    model = handle_of(llama.Model(name, vocab_only=True))
    for conversation in CONVERSATIONS:
        messages = [{"role": role, "content": content} for role, content in conversation]
        expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        assert tokenize_prompt(model, *ChatTemplate.of(model).render(messages)) == expected
