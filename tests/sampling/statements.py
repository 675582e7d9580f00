"""What each stage means, in plain numpy with full sorts and libm."""

import numpy as np


def cleaned(logits):
    return np.where(np.isnan(logits), -np.inf, logits).astype(np.float32)


def ranking(logits):
    return np.argsort(-cleaned(logits), kind="stable")


def gaps(logits):
    logits = cleaned(logits).astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.where(logits == logits.max(), 0, logits.max() - logits)


def softmax(logits):
    weights = np.exp(-gaps(logits))
    return weights / weights.sum()


def nucleus_size(logits, p):
    mass = np.cumsum(softmax(logits)[ranking(logits)])
    return min(len(logits), int(np.searchsorted(mass, p)) + 1)


def penalized(logits, history, last_n, repeat, frequency, presence):
    window = history if last_n < 0 else history[max(0, len(history) - last_n) :]
    counts = np.array([window.count(token) for token in range(len(logits))])
    logits = cleaned(logits).astype(np.float64)
    damped = np.where(logits > 0, logits / repeat, logits * repeat)
    return np.where(counts > 0, damped - counts * frequency - presence, logits)


def split_mix(state, index):
    z = np.uint64(state) + (np.array(index, np.uint64, ndmin=1) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def draw(logits, seed, step, draws_since=0):
    key = split_mix(split_mix(seed, draws_since)[0], step)[0]
    uniform = (split_mix(key, np.arange(len(logits))) >> np.uint64(11) | np.uint64(1)) / 2.0**53
    return int(np.argmax(-np.log(-np.log1p(-uniform)) - gaps(logits)))
