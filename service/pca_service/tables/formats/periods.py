"""pandas' periods, which Arrow holds as counts from 1970, as the text that pandas shows and writes to CSV."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

_frequency_in = re.compile(rb'"freq": ?"\d*([\w-]+)"').search
# NumPy's unit for each frequency, which pandas before 2.2 spelt otherwise.
_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s"}
_WEEKDAYS = "SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"
_FIRST_SUNDAY = np.datetime64("1969-12-28")


def frequency_of(field: Any) -> str | None:
    """None unless the field holds periods. Its type says so only in a process where pandas has registered it."""
    if isinstance(field.type, pa.ExtensionType):
        name, details = field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    else:
        name, details = ((field.metadata or {}).get(b"ARROW:extension:" + key, b"") for key in (b"name", b"metadata"))
    found = _frequency_in(details) if name == b"pandas.period" else None
    return found[1].decode() if found and getattr(field.type, "storage_type", field.type) == pa.int64() else None


def as_text(count: int, frequency: str) -> str:
    """Under a rare frequency, such as business days, it stays a count."""
    base, _, ending = frequency.partition("-")
    if base == "Q":
        return f"{1970 + count // 4}Q{count % 4 + 1}"
    if base == "W" and ending in _WEEKDAYS:
        last = _FIRST_SUNDAY + np.timedelta64(count, "W") + _WEEKDAYS.index(ending)
        return f"{last - 6}/{last}"
    if base not in _UNITS:
        return str(count)
    text = str(np.array(count, f"datetime64[{_UNITS[base]}]")).replace("T", " ")
    return f"{text}:00" if _UNITS[base] == "h" else text
