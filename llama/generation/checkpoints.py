"""Where a later prompt is likely to part from this one, on a model that can step back only to a checkpoint."""

from collections.abc import Callable, Sequence
from itertools import islice, pairwise

TAIL = 8
"""The last tokens of a prompt, which a template may write otherwise once the reply is in the past."""
LEAST_GAP = 16
"""Each checkpoint costs another pass over the weights, which takes about as long as this many tokens of a batch."""
WINDOW_REACH = 64
"""A window's checkpoint also serves this many tokens before it."""
TURNS = 3
WINDOWS_APART = 4


def checkpoint_places(
    prompt: Sequence[int], start: int, change: int | None, ends_turn: Callable[[int], bool], window: int | None
) -> list[int]:
    """The lengths at which to end a batch while computing prompt[start:], so that the library takes a checkpoint.

    Args:
        change: Where this prompt has parted from the one before, if it has.
        window: The model's sliding window, or None if it is recurrent.
    """
    if window is not None and len(prompt) <= window:
        return []
    last = len(prompt) - (TAIL if window is None else WINDOW_REACH)
    turn_starts = (i for i in range(last, start, -1) if prompt[i - 1] >= 0 and ends_turn(prompt[i - 1]))
    likely = {*islice(turn_starts, TURNS), *([] if change is None else [change])}
    if window is None:
        likely.add(last)

    places = [start]
    for place in sorted(likely):
        if places[-1] + LEAST_GAP <= place <= last:
            places.append(place)
    return [last] if places == [0] and window is None and last > 0 else places[1:]


def fill_gaps(places: Sequence[int], start: int, end: int, window: int | None, n_ubatch: int) -> list[int]:
    """Adds the start, and places within long stretches, as far apart as the library would put them in one batch."""
    spacing = n_ubatch * (1 if window is None else -(-WINDOWS_APART * window // n_ubatch))
    return [place for first, last in pairwise([start, *places, end]) for place in range(first, last, spacing)]
