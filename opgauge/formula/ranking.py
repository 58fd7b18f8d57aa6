"""argmax and top-k. Indices are exact, but for the ties and the errors that leave a choice."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from opgauge.formula.estimate import Estimate
from opgauge.tensor.spec import Array

Leaders = tuple[Array, ...]
"""Of the best elements so far: their keys, places and values. Of each row: its largest error."""

_TIES = ("first", "last", "any")
_NANS = ("propagate", "skip", "any")
# Stands for an infinity in a key, so that a NaN can rank beyond it.
_ENDLESS = np.finfo(np.float64).max


@dataclass(frozen=True)
class Ranking:
    count: int
    largest: bool
    ties: str
    nan: str
    gives_places: bool

    def __post_init__(self) -> None:
        for name, value, known in (("ties", self.ties, _TIES), ("nan", self.nan, _NANS)):
            if value not in known:
                raise ValueError(f"{name} is one of {', '.join(map(repr, known))}")

    def leaders(self, x: Estimate, axis: int, start: int, count: int) -> Leaders:
        """Of a block that begins at place `start`."""
        best = self._best(self._keys(x.value), axis, count)
        values = np.take_along_axis(x.value, best, axis)
        slack = np.zeros(np.take(best, [0], axis).shape)
        if not x.is_exact:
            slack += np.broadcast_to(x.error, x.value.shape).max(axis, keepdims=True)
        return self._keys(values), best + start, values, slack

    def merged(self, left: Leaders, right: Leaders, axis: int, count: int) -> Leaders:
        keys, places, values = (
            np.concatenate(pair, axis) for pair in zip(left[:3], right[:3], strict=True)
        )
        best = self._best(keys, axis, count)
        picked = (np.take_along_axis(part, best, axis) for part in (keys, places, values))
        return *picked, np.maximum(left[3], right[3])

    def result(self, found: Leaders, axis: int, rows: Callable[[], Estimate]) -> Estimate:
        """`found` may hold a runner-up, which tells whether the last place is certain. `rows`
        gives the operand whole, and is called only to judge a place that differs."""
        keys, places, values, slack = found
        top = partial(np.take, indices=range(self.count), axis=axis)
        is_open = (self.nan == "any") & (np.take(keys, [0], axis) == np.inf)
        if not self.gives_places:
            return Estimate(top(values), np.where(is_open, np.inf, slack))
        gaps = -np.diff(keys, axis=axis)
        is_close = (gaps <= 2 * slack) & ((slack > 0) | (self.ties == "any"))
        is_open |= is_close.any(axis, keepdims=True)
        # A row of nothing but skipped NaNs has no winner, and gives its first places.
        has_none = np.take(keys, [0], axis) == -np.inf
        first = np.arange(self.count).reshape(-1, *[1] * (-1 - axis))
        has_choice = slack.any() or "any" in (self.ties, self.nan)
        return Estimate(
            np.where(has_none, first, top(places)),
            np.where(is_open, np.inf, 0.0),
            also_right=(lambda got: self._are_right(got, rows(), axis) & ~has_none)
            if has_choice
            else None,
            is_unchecked=np.isinf(slack),
        )

    def _keys(self, values: Array) -> Array:
        """Floats that rank the values as this function does: the highest wins, and equals tie."""
        keys: Array = values.astype(float, copy=False) if self.largest else -1.0 * values
        if np.isfinite(keys.sum()):
            return keys
        beyond = -np.inf if self.nan == "skip" else np.inf
        return np.where(np.isnan(keys), beyond, keys.clip(-_ENDLESS, _ENDLESS))

    def _best(self, keys: Array, axis: int, count: int) -> Array:
        order = np.flip(keys, axis) if self.ties == "last" else keys
        best: Array
        if count == 1:
            best = order.argmax(axis, keepdims=True)
        else:
            count = min(count, keys.shape[axis])
            least = np.take(np.partition(order, -count, axis), [-count], axis)
            # Equal values sort fast.
            best = np.argsort(np.where(order < least, np.inf, -order), axis, kind="stable")
            best = np.take(best, range(count), axis)
        return keys.shape[axis] - 1 - best if self.ties == "last" else best

    def _are_right(self, got: Array, x: Estimate, axis: int) -> Array:
        """A place is right where as many elements as its rank can lie ahead of it."""
        keys, error, got = (
            np.moveaxis(part, axis, -1)
            for part in (self._keys(x.value), np.broadcast_to(x.error, x.value.shape), got)
        )
        low, high, places = keys - error, keys + error, np.arange(keys.shape[-1])
        right: Array = (got >= 0) & (got < len(places))
        got = np.where(right, got, 0).astype(np.int64)
        is_open = (self.nan == "any") & (keys == np.inf).any(-1) | np.isinf(error).any(-1)
        for rank in range(self.count):
            own = got[..., rank : rank + 1]
            own_low, own_high = (np.take_along_axis(end, own, -1) for end in (low, high))
            wins_tie = places > own if self.ties == "last" else places < own
            surely = (low > own_high) | (low == own_high) & wins_tie & (self.ties != "any")
            maybe = (high > own_low) | (high == own_low) & (wins_tie | (self.ties == "any"))
            fits = (surely.sum(-1) <= rank) & ((maybe & (places != own)).sum(-1) >= rank)
            right[..., rank] &= (fits | is_open) & (got[..., :rank] != own).all(-1)
        return np.moveaxis(right, -1, axis)
