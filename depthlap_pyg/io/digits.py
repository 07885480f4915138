"""Numbers from text, kept in the narrowest dtype from which they can be written back unchanged.

A float32 table reaches text in one of two spellings. Both are read as float32, and the writer is told which
it was. Any other text has more digits than a float32 holds, and is read as float64.
"""

from typing import Literal

import numpy as np
import pyarrow as pa

Digits = Literal["short", "long"]
"""A float32 is spelled "short" as 0.1, with the fewest digits that tell it from its neighbours, or "long" as
0.10000000149011612, which is its value as a float64."""

_NUMBERS_IN_CACHE = 2**14
_FRACTION_BITS = 23
_EXPONENT_BIAS = 127
_LARGEST_EXACT_POWER_OF_TEN = 1e22


class TextNumbers:
    """Collects blocks of float64 rows. They are stored as float32 for as long as that loses nothing."""

    def __init__(self) -> None:
        self._bytes = bytearray()  # It grows in place, whereas joining blocks needs the table twice.
        self._spellings: list[Digits] = ["short", "long"]

    @property
    def digits(self) -> Digits | None:
        """The spelling that all the numbers so far have, or None if they need float64."""
        return self._spellings[0] if self._spellings else None

    def add(self, rows: np.ndarray) -> None:
        """Append [N, D] float64 rows.

        If they need float64, the earlier ones are widened to what was typed.
        """
        earlier = self.digits
        self._spellings = [digits for digits in self._spellings if is_float32(rows, digits)]
        if self.digits:
            self._bytes += rows.astype(np.float32).tobytes()
            return
        if earlier:
            stored = np.frombuffer(self._bytes, np.float32)
            self._bytes = bytearray(_as_float64(stored, earlier).data)
        self._bytes += rows.tobytes()

    def table(self, width: int) -> np.ndarray:
        """Return all the rows, [N, width]."""
        dtype = np.float32 if self.digits else np.float64
        return np.frombuffer(self._bytes, dtype).reshape(-1, width)


def narrowed(rows: np.ndarray) -> tuple[np.ndarray, Digits | None]:
    """Return an [N, D] table that was parsed from text as float32 if that loses nothing, and its spelling."""
    numbers = TextNumbers()
    numbers.add(rows.astype(np.float64, copy=False))
    return numbers.table(rows.shape[1]), numbers.digits


def for_text(rows: np.ndarray, digits: Digits | None) -> np.ndarray:
    """Return the rows in the dtype whose shortest spelling gives back the text that they were read from."""
    if digits == "long":
        return rows.astype(np.float64)
    if digits == "short" and rows.dtype == np.float64:
        # A stream holds both of its sides in the wider dtype of the two.
        single = rows.astype(np.float32)
        return np.where(single == rows, _as_float64(single, "short"), rows)
    return rows


def is_float32(numbers: np.ndarray, digits: Digits) -> bool:
    """Tell whether each of these float64 numbers is a float32 in the given spelling."""
    flat = numbers.ravel(order="K")
    for start in range(0, len(flat), _NUMBERS_IN_CACHE):
        piece = flat[start : start + _NUMBERS_IN_CACHE]
        with np.errstate(over="ignore", invalid="ignore"):
            single = piece.astype(np.float32)
            likely = _likely_short(single) if digits == "short" else single
        unsure = likely != piece
        if unsure.any() and (_as_float64(single[unsure], digits) != piece[unsure]).any():
            return False
    return True


def _as_float64(single: np.ndarray, digits: Digits) -> np.ndarray:
    """Return what a program reads as float64 from the text of these float32 numbers."""
    if digits == "long":
        return single.astype(np.float64)
    text = pa.array(single.ravel()).cast(pa.large_string())
    return text.cast(pa.float64()).to_numpy().reshape(single.shape)


def _decimal_scales() -> np.ndarray:
    """For each of a float32's 256 exponents, return the largest power of ten below 1 / its spacing."""
    spacing = 2.0 ** (np.arange(256) - _EXPONENT_BIAS - _FRACTION_BITS)
    scales = np.array([float(f"1e{power:.0f}") for power in np.floor(-np.log10(spacing))])
    # Where the arithmetic of `_likely_short` would round, these make it miss, except on zero.
    scales[10 * scales > _LARGEST_EXACT_POWER_OF_TEN] = 1
    scales[spacing >= 1] = np.nan
    return scales


_DECIMAL_SCALES = _decimal_scales()


def _likely_short(single: np.ndarray) -> np.ndarray:
    """Return the shortest decimal of each float32 as a float64, ten times as fast as printing and parsing it.

    At most one multiple of 1 / scale rounds to a given float32. If there is one, it is the shortest decimal.
    Otherwise the shortest has one more digit. Very large and very small numbers get a value that is not
    theirs.
    """
    exponent = (single.view(np.uint32) >> _FRACTION_BITS).astype(np.uint8)
    scale = _DECIMAL_SCALES.take(exponent)
    double = single.astype(np.float64)
    coarse = np.rint(double * scale) / scale
    needs_another_digit = coarse.astype(np.float32) != single
    scale *= 1 + 9 * needs_another_digit.view(np.uint8)
    return np.rint(double * scale) / scale
