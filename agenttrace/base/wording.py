"""Quantities and names as a person would read them."""

import unicodedata

_TIME_UNITS = ((2 * 86_400, 86_400, "d"), (3600, 3600, "h"), (60, 60, "min"), (1, 1, "s"))
_COUNT_UNITS = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    for least, unit_s, unit in _TIME_UNITS:
        if seconds >= least:
            return f"{_rounded(round(seconds / unit_s, 1))} {unit}"
    return f"{_rounded(seconds * 1000)} ms"


def short_count(value: float) -> str:
    for size, suffix in _COUNT_UNITS:
        if abs(value) >= size:
            return _rounded(value / size) + suffix
    return _rounded(value)


def byte_size(size_bytes: float) -> str:
    """In powers of ten."""
    number = short_count(size_bytes)
    return f"{number[:-1]} {number[-1]}B" if number[-1].isalpha() else f"{number} B"


def dollars(usd: float, is_estimate: bool = False) -> str:
    """An estimate has three digits, since more would claim too much."""
    shown = float(f"{usd:.3g}") if is_estimate else usd
    return f"${shown:,.{0 if is_estimate and usd >= 10 else 2}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def with_label(text: str, label: str) -> str:
    return f"{text} ({label})" if label else text


def printable(text: str) -> str:
    """No control character from a log reaches a terminal."""
    return "".join(
        repr(c)[1:-1] if c != "\n" and unicodedata.category(c) in ("Cc", "Cf", "Cs") else c
        for c in text
    )
