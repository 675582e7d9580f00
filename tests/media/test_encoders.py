import json

import pytest

from families.case import worst_error
from media.case import all_cases, fixture_path, write_model

CASES = all_cases()


@pytest.fixture(scope="module", params=CASES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def path(name, tmp_path_factory):
    return write_model(name, tmp_path_factory.mktemp("media"))


@pytest.fixture(scope="module")
def logits(name, path):
    return CASES[name].task.ours(path)


def test_logits_match_transformers(name, logits):
    fixture = json.loads(fixture_path(name).read_text())
    assert fixture["config"] == json.loads(json.dumps(CASES[name].config)), "make the fixture again"
    assert worst_error(logits, fixture["outputs"]) < CASES[name].tolerance


def test_logits_are_the_same_bits_however_the_work_is_arranged(name, path, logits):
    CASES[name].task.check_same_bits(path, logits)
