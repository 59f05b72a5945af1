"""Tables and values as the plain lists and dicts of JSON."""

import datetime
import decimal
import math
from typing import Any

import polars as pl


def json_rows(table: pl.DataFrame) -> list[dict[str, Any]]:
    return [json_value(row) for row in table.iter_rows(named=True)]


def json_value(value: Any) -> Any:
    """Valid JSON has no NaN, decimals, dates or bytes."""
    match value:
        case dict():
            return {key: json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [json_value(item) for item in value]
        case float():
            return value if math.isfinite(value) else None
        case decimal.Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case bytes():
            return value.hex()
    return value
