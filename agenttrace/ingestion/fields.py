"""Field types that readers share. A value outside these bounds makes its record damaged."""

import datetime
from typing import Annotated

import msgspec

MAX_TOKENS = 1_000_000_000
# About 3,000 years, so that microseconds add up safely in 64 bits.
MAX_SECONDS = 1e11

Tokens = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)]
TokenIds = list[Annotated[int, msgspec.Meta(ge=0, lt=2**32)]]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_SECONDS)]
Milliseconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_SECONDS * 1000)]


_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def epoch_us(moment: datetime.datetime) -> int:
    """A time without a zone is taken as UTC."""
    since = (moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)) - _EPOCH
    return (since.days * 86_400 + since.seconds) * 1_000_000 + since.microseconds


def whole_us(seconds: float) -> int:
    return round(seconds * 1e6)
