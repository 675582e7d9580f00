import json
from dataclasses import asdict

import pytest

from llama.tools.routes import Cache, Machine, analyze, read_trace
from routes.test_files import FIXTURE
from tools.test_commands import complaint, run


def test_record_then_analyze(experts_path, text_path, tmp_path):
    path = tmp_path / "my trace"
    status, out, err = run("routes", "record", "-m", experts_path, "-f", text_path, "-o", path, "-c", 32, "--chunks", 2)
    assert (status, out) == (0, f"{path}\n"), err
    assert "64 tokens, 48 of them decoded" in err

    flags = ["routes", "analyze", path, "--sizes", "1, 50%,400K", "--budget", 1, "--card", 300, "--host", 40]
    flags += ["--link", 10]
    machine = Machine(card=300e9, host=40e9, link=10e9)
    expected = analyze(read_trace(path), [1, 3, 2], cache=Cache(budget=1), machine=machine)
    assert json.loads(run(*flags, "--json")[1]) == asdict(expected)
    out = run(*flags)[1]
    assert "predicted, not measured" in out
    for each in expected.policies:
        assert f"{each.policy} {100 * each.hit_rate:.1f} {each.promotions:.2f}" in " ".join(out.split())


def test_a_reply_is_recorded(experts_path, tmp_path):
    (question := tmp_path / "question").write_text("the cat")
    path = tmp_path / "trace"
    assert (
        run("routes", "record", "-m", experts_path, "-f", question, "-o", path, "-n5", "--chat", "--no-early")[0] == 0
    )
    assert (read_trace(path).is_decoded.sum(), read_trace(path).early) == (4, None)


def test_the_plot(tmp_path):
    pytest.importorskip("matplotlib")
    assert run("routes", "analyze", FIXTURE, "--plot", tmp_path / "routes.svg")[0] == 0
    assert "early gate" in (tmp_path / "routes.svg").read_text()


def test_mistakes_in_recording(tiny_path, experts_path, text_path, tmp_path):
    record = ["routes", "record", "-f", text_path, "-c", 32, "-o", tmp_path / "trace", "-m"]
    assert "dense" in complaint(*record, tiny_path)
    assert "needs -n" in complaint(*record, experts_path, "--chat", status=2)
    assert "less than the 32" in complaint(*record, experts_path, "--prompt-tokens", 32, status=2)
    assert "also an input" in complaint(*record, experts_path, "-o", text_path)
    assert list(tmp_path.iterdir()) == []


def test_mistakes_in_analyzing(tiny_path, text_path):
    assert "not a trace" in complaint("routes", "analyze", tiny_path)
    assert "llama routes record" in complaint("routes", "analyze", text_path)
    for flag, value in [("--sizes", "5"), ("--sizes", "nan%"), ("--depths", "0"), ("--card", "100")]:
        assert flag in complaint("routes", "analyze", FIXTURE, flag, value, status=2)
