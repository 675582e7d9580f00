"""llguidance as a source of token masks."""

from __future__ import annotations

import math
import re

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, regex_to_lark

from llama._exit import delays_exit
from llama._native.model import ModelHandle
from llama.constraints.limits import regex_fault
from llama.constraints.vocabulary import Vocabulary
from llama.errors import GrammarError

# Ten times llguidance's own, which are for services that strangers share.
_LIMITS = LLParserLimits(
    max_items_in_row=20_000,
    initial_lexer_fuel=10_000_000,
    step_lexer_fuel=2_000_000,
    step_max_items=500_000,
    verbose_errors=False,
)
_MAX_FORCED = 100_000
_LEAST_COUNT = re.compile(r'(?:([)}])?\{ *|"minLength": )(\d{1,20})')
_PREAMBLE = re.compile(r'at \d+\(\d+\): (failed to compile JSON schema: |invalid regex ".*" \(in regex\): )?')
_EXCERPT = re.compile(r"\n +\d+ \| .*|<non-verbose/>", re.DOTALL)
_REGEX_ERROR = re.compile(r"regex parse error:.*\nerror: ", re.DOTALL)


class Matcher:
    """How far one text has come in a Lark grammar."""

    def __init__(self, vocabulary: Vocabulary, start: LLMatcher, current: LLMatcher | None = None) -> None:
        self._vocabulary = vocabulary
        self._start = start  # Clones share it, and none moves it.
        self._current = current

    @classmethod
    @delays_exit
    def of(cls, model: ModelHandle, lark: str) -> Matcher:
        vocabulary = Vocabulary.of(model)
        if _may_force_long_text(lark):  # llguidance would work all of it out before the first mask.
            lark += '\n%llguidance {"no_forcing": true}'
        start = LLMatcher(vocabulary.tokenizer, LLMatcher.grammar_from_lark(lark), log_level=0, limits=_LIMITS)
        start.compute_bitmask()  # A grammar that no text matches fails only now.
        _check(start)
        return cls(vocabulary, start)

    @delays_exit
    def fill(self, address: int, n_bytes: int) -> None:
        matcher = self._own()
        matcher.unsafe_compute_mask_ptr(address, n_bytes)
        _check(matcher)

    @delays_exit
    def accept(self, token: int) -> None:
        matcher = self._own()
        if token in self._vocabulary.endings and matcher.is_accepting():
            return
        if not matcher.validate_tokens([token]):  # A matcher that is given a wrong token never recovers.
            _check(matcher)
            raise GrammarError(f"the constraint does not allow token {token} here")
        matcher.consume_token(token)
        _check(matcher)

    def reset(self) -> None:
        self._current = None

    @delays_exit
    def clone(self) -> Matcher:
        return Matcher(self._vocabulary, self._start, self._current and self._current.deep_copy())

    def _own(self) -> LLMatcher:
        if self._current is None:
            self._current = self._start.deep_copy()
        return self._current


@delays_exit
def lark_regex(pattern: str) -> str:
    """The body of a Lark rule. The classes of digits, spaces and word characters are ASCII's."""
    body = f"/{regex_to_lark(pattern, 'dws')}/"
    if reason := regex_fault(pattern) or fault_of(body):
        raise GrammarError(f"the regex cannot be enforced: {reason}")
    return body


@delays_exit
def fault_of(body: str) -> str | None:
    """Why the body of a Lark rule does not compile."""
    has_failed, messages = LLMatcher.validate_grammar_with_warnings(f"start: {body}", limits=_LIMITS)
    return _reason(messages[0]) if has_failed else None


@delays_exit
def matches(lark: str, text: str) -> bool:
    """For a grammar that names no tokens."""
    matcher = LLMatcher(LLTokenizer("byte", slices=[]), LLMatcher.grammar_from_lark(lark), log_level=0, limits=_LIMITS)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def _may_force_long_text(lark: str) -> bool:
    counts = [(bool(closing), int(count)) for closing, count in _LEAST_COUNT.findall(lark)]
    of_groups = math.prod(min(count, _MAX_FORCED) or 1 for is_of_group, count in counts if is_of_group)
    return of_groups * max((count or 1 for is_of_group, count in counts if not is_of_group), default=1) >= _MAX_FORCED


def _check(matcher: LLMatcher) -> None:
    if matcher.is_error():
        raise GrammarError(f"the constraint cannot be followed: {_reason(matcher.get_error())}")


def _reason(message: str) -> str:
    """One line, without the places in a Lark grammar that the user has never seen."""
    if message.startswith("NoExtension"):
        return "no token can continue the text"
    message = _REGEX_ERROR.sub("", _EXCERPT.sub("", _PREAMBLE.sub("", message, count=1)))
    line = " ".join(message.split())
    return line if len(line) <= 300 else f"{line[:300]}..."
