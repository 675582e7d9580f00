import json
from dataclasses import asdict

import pytest

from llama.tools.routes import Cache, Machine, analyze, plots, read_trace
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


def test_a_plot_of_single_points_has_whole_ticks_and_room_above(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    figures = []
    monkeypatch.setattr(plots, "save_figure", lambda figure, _: figures.append(figure))
    analysis = analyze(read_trace(FIXTURE), [1], depths=[1], guesses=[0], machine=Machine(card=1, host=1, link=1))
    plots.plot_analysis(analysis, tmp_path / "routes.png")
    for axes in figures[0].axes:
        low, high = axes.get_xlim()
        assert all(tick == round(tick) for tick in axes.get_xticks() if low <= tick <= high)
        assert axes.get_ylim()[1] >= 1.04 * max(max(line.get_ydata()) for line in axes.lines)


def test_a_text_that_cannot_be_recorded_is_pointed_out(tiny_path, experts_path, text_path, tmp_path):
    (short := tmp_path / "short").write_text("the cat")
    (empty := tmp_path / "empty").touch()
    record = ["routes", "record", "-o", tmp_path / "trace", "-c", 32, "-f", text_path, "-m"]
    assert "text 2 of 2: the text is too short" in complaint(*record, experts_path, "-f", short)
    assert f"'{empty}' has no text" in complaint(*record, experts_path, "-f", empty, "-n", 2)
    assert "dense" in complaint(*record, tiny_path, "-f", short)


@pytest.mark.parametrize(("size", "fault"), [(0, "(it is empty (0 bytes))"), (100, "(it is cut short")])
def test_a_broken_trace_is_not_said_to_be_a_download(tmp_path, size, fault):
    (path := tmp_path / "trace").write_bytes(FIXTURE.read_bytes()[:size])
    said = complaint("routes", "analyze", path)
    assert fault in said
    assert "download" not in said


def test_mistakes_in_recording(tiny_path, experts_path, text_path, tmp_path):
    record = ["routes", "record", "-f", text_path, "-c", 32, "-o", tmp_path / "trace", "-m"]
    assert "dense" in complaint(*record, tiny_path)
    assert "needs -n" in complaint(*record, experts_path, "--chat", status=2)
    assert "less than the 32" in complaint(*record, experts_path, "--prompt-tokens", 32, status=2)
    assert "-c must give a chunk at least 8" in complaint(*record, experts_path, "-c", 7, status=2)
    assert "also an input" in complaint(*record, experts_path, "-o", text_path)
    assert list(tmp_path.iterdir()) == []


def test_mistakes_in_analyzing(tiny_path, text_path):
    assert "not a trace" in complaint("routes", "analyze", tiny_path)
    assert "llama routes record" in complaint("routes", "analyze", text_path)
    for flag, value in [("--sizes", "5"), ("--sizes", "nan%"), ("--depths", "0"), ("--card", "100")]:
        assert flag in complaint("routes", "analyze", FIXTURE, flag, value, status=2)
