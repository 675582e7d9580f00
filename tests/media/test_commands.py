"""Images on the command line."""

import json
import shutil

import pytest

import llama
from cli.test_commands import output, run
from media.case import write_model
from media.test_messages import CAT, DOG, asking, greedy, image, png, tokens_of

BRIEFLY = "--temp", 0, "-n", 6, "-t", 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    (folder / "a cat.png").write_bytes(png(CAT))
    (folder / "dog.png").write_bytes(png(DOG))
    (folder / "cut.png").write_bytes(png(DOG)[:99])
    return folder


@pytest.fixture(scope="module")
def path(folder):
    return write_model("idefics3", folder)


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def reply(path, messages, **options):
    model = llama.Model(path, **options)
    return llama.Context(model, n_threads=1).chat(messages, greedy(model), max_tokens=6)


def test_images_go_before_the_prompt(path):
    expected = reply(path, asking(image(CAT), image(DOG), "What?"))
    flags = "--image", "a cat.png", "--image", "/dev/stdin", "-p", "What?"
    status, out, err = run("cli", "-m", path, *flags, *BRIEFLY, stdin=png(DOG))
    assert (status, out.removesuffix("\n")) == (0, expected.text.removesuffix("\n"))
    assert f"prompt: {expected.usage.prompt_tokens} tokens" in err


def test_a_named_projector_fewer_tokens_and_no_prompt(path, tmp_path):
    flags = "--mmproj", f"mmproj-{path.name}", "--image-max-tokens", 16, "--image", "dog.png"
    n_tokens = reply(path, asking(image(DOG)), image_max_tokens=16).usage.prompt_tokens
    assert f"prompt: {n_tokens} tokens" in run("cli", "-m", shutil.copy(path, tmp_path), *flags, *BRIEFLY)[2]


def test_a_conversation_attaches_files_to_the_next_message(path):
    lines = [
        "/image dog.png",
        "/clear",
        "/image a cat.png",
        "/image dog.png cut.png",
        "/image no.png",
        "/audio dog.png",
    ]
    lines += ["/image", "What?", "/clear", r"/image a\ cat.png 'dog.png'", "", "/clear", "Hi"]
    status, _, err = run("cli", "-m", path, "-i", *BRIEFLY, stdin="\n".join(lines).encode())
    assert status == 0
    model = llama.Model(path)
    n_cat, n_dog = (len(tokens_of(model, each)) for each in (CAT, DOG))
    assert [f"message: {count} tokens" in err for count in (n_cat, n_cat + n_dog)] == [True, True]
    for complaint in "'cut.png': the PNG file is corrupt", "cannot read 'no.png'", "is audio, and", "/image FILE":
        assert complaint in err
    first, second, third = (int(line.split()[1]) for line in err.splitlines() if line.startswith("[prompt"))
    assert first == reply(path, asking(image(CAT), "What?")).usage.prompt_tokens
    assert third < 20 < n_dog < second < n_dog + 20  # The context still holds the cat.


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--image", "dog.png", "--no-mmproj"], 1, "'dog.png' is an image, and this model has no projector"),
        (["--image", "cut.png"], 1, "'cut.png': the PNG file is corrupt"),
        (["--image", "https://example.invalid/a.png"], 1, "never fetched"),
        (["--image", "dog.png", "--raw"], 2, "need a chat"),
        (["--mmproj", "a.gguf", "--no-mmproj"], 2, "neither --mmproj"),
    ],
)
def test_a_mistake_is_one_line(path, flags, status, words):
    found, out, err = run("cli", "-m", path, "-p", "What?", *flags)
    assert (found, out, err.count("\n")) == (status, "", 1)
    assert words in err


def test_a_comparison_sends_images_through_the_engine(path, folder):
    (folder / "plan.toml").write_text(
        f"rounds = 2\nprobes = false\n[defaults]\nmodel = '{path.name}'\nn_threads = 1\n"
        "[tests.t]\nprompt = 'What?'\nmax_tokens = 2\nimages = ['dog.png']\n"
        f"[configs.whole]\n[configs.small]\nimage_max_tokens = 16\nmmproj = 'mmproj-{path.name}'"
    )
    rows = json.loads(output("bench", "--compare", "plan.toml", "--json"))["rows"]
    whole, small = ({sample["prompt_tokens"] for sample in row["samples"]} for row in rows)
    messages = asking("000000\nWhat?", image(DOG))
    assert whole == {reply(path, messages).usage.prompt_tokens}
    assert small == {reply(path, messages, image_max_tokens=16).usage.prompt_tokens}
