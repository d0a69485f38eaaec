"""Columns of numbers that are not measurements, in any format. A rule needs both the name and the values to fit."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pca_core.arrays import Array
from pca_service.tables.table import Piece, Table

# From 1954 to 2064, in the days that spreadsheets count.
_SERIAL_DAYS = 20_000, 60_000
# From 1989 to 2039. The same span is tried in milli-, micro- and nanoseconds.
_EPOCH_SECONDS = 6e8, 2.2e9
_SUBSECOND_UNITS = 1e3, 1e6, 1e9
_SECONDS_A_DAY = 86_400
_YYYYMMDD = 1900_01_01, 2100_12_31
_DAYS_A_PERIOD = 1, 7, 28, 29, 30, 31
# Fewer rows than these step by one, or repeat a few values, by chance.
_ROWS_TO_COUNT = 3
ROWS_TO_SUSPECT = 10
_MOST_CLASSES = 10
_JUDGED_ROWS = 10_000


def are_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())


def _within(values: Array, span: tuple[float, float], unit: float = 1) -> bool:
    return bool(values.size and values.min() >= span[0] * unit and values.max() <= span[1] * unit)


def _all_differ(values: Array) -> bool:
    return are_whole(values) and len(np.unique(values)) == len(values) >= _ROWS_TO_COUNT


def _count_rows(values: Array) -> bool:
    return _all_differ(values) and bool(np.ptp(values) == len(values) - 1)


def _epoch_times(values: Array) -> bool:
    return any(_within(values, _EPOCH_SECONDS, unit) for unit in (1, *_SUBSECOND_UNITS))


def _yyyymmdd(values: Array) -> bool:
    months, days = values // 100 % 100, values % 100
    return _within(values, _YYYYMMDD) and are_whole(values) and _within(months, (1, 12)) and _within(days, (1, 31))


def _dates(values: Array) -> bool:
    return _within(values, _SERIAL_DAYS) or _epoch_times(values) or _yyyymmdd(values)


def _calendar(values: Array) -> bool:
    """Dates that mostly step by a day, a week or a month, as a month's sales do not."""
    if _epoch_times(values):
        unit = next(unit for unit in (1, *_SUBSECOND_UNITS) if _within(values, _EPOCH_SECONDS, unit))
        values = np.round(values / (unit * _SECONDS_A_DAY))
    elif not _within(values, _SERIAL_DAYS):
        return _yyyymmdd(values)
    steps = np.abs(np.diff(values))
    return are_whole(values) and bool(2 * np.isin(steps, _DAYS_A_PERIOD).sum() >= np.count_nonzero(steps))


class Rule(NamedTuple):
    reason: str
    name: str
    """A pattern for the whole name, written as lower-case words: `PipeID [mm]` is `pipe id ( mm`."""
    values: Callable[[Array], bool]


_DATE = r"(date|datetime|timestamp|time stamp|fecha|datum)"
_ROW = r"(row|obs|observation|record|case|s|sl|sr|serial|sample|subject|patient)"
_NUMBER = r"(no|nr|num|number|#)"
_IDENTIFIED = r"(customer|client|user|member|patient|subject|sample|student|employee|product|item|order|passenger|row)"
# ID is also an inner diameter, and Id a drain current.
_OF_A_QUANTITY = r"([mcnuµμ]m|in|inch|inches|ft|mils?|[mnpuµμ] ?a|amps?|min|max|mean|avg|sat|on|off)( .+)?"
_PERIOD = r"day|week|month"

ROW_COUNTER = Rule(
    "row counter",
    rf"({_ROW} ?)?{_NUMBER}|row|obs|record|rec ?no|serial|idx|index|c0|unnamed \d+|index level \d+",
    _count_rows,
)
LEFT_OUT = (
    Rule("identifier", rf"(?!(is|has) )(.+ )?(id|uuid|guid|{_IDENTIFIED}id)", are_whole),
    Rule("identifier", rf"id (?!{_OF_A_QUANTITY}$)[^\d(][^(]*", are_whole),
    ROW_COUNTER,
    Rule("date", rf"(?!.* to date)(.+ )?{_DATE}|{_DATE} .+|(created|updated) (at|on)", _dates),
    Rule("date", _PERIOD, _calendar),
    Rule("date", r"t|ts|epoch|(unix |epoch |event )?time|created|updated", _epoch_times),
)
DOUBTFUL = (
    Rule("a year or a date", rf"(.+ )?(year|yr|month|yyyymm(dd)?|{_DATE})|{_DATE} .+", are_whole),
    Rule("a date", rf"{_PERIOD}|created|updated", _dates),
    Rule("a time", r".+ (time|at)|time .+", _epoch_times),
    Rule(
        "a code",
        r"(.+ )?(class|label|category|type|group|cluster|species|target|code|zip|zipcode|postcode|fips)",
        are_whole,
    ),
    Rule("a serial number", rf"(.+ )?({_NUMBER}|serial|key|index|idx)|c0", _all_differ),
    Rule("an identifier", r"#?([fipu]|geo)id", are_whole),
    Rule("an identifier", rf"id (.+ )?\( (?!(.|{_OF_A_QUANTITY})$).+", _all_differ),
)

_OPENING_BRACKET = re.compile(r"[(\[]")
_WORD_BREAK = re.compile(r"(?:[^\w#(]|_)+|(?<=[a-z])(?=[A-Z])|(?<=ID)(?=[A-Z][a-z])")
_LONGEST_NAME = 100
may_be_left_out = re.compile("|".join(rule.name for rule in LEFT_OUT)).fullmatch
_may_be_doubtful = re.compile("|".join(rule.name for rule in DOUBTFUL)).fullmatch


def suggestive_names(table: Table, among: Sequence[int]) -> list[int]:
    """The columns that their names alone might leave out."""
    return [j for j in table.open_to_doubt(among) if may_be_left_out(words_of(table.names[j]))] if table.names else []


def recognise(table: Table, first: Piece, among: Sequence[int]) -> dict[int, str]:
    """The identifiers, row counters and dates among these columns, each with its reason."""
    if not table.names:
        return {}
    return dict(
        apply_rules(LEFT_OUT, table, first, suggestive_names(table, like_codes(first, table.open_to_doubt(among))))
    )


def suspect(table: Table, first: Piece, features: Sequence[int]) -> dict[int, str]:
    """The features that cannot be told from measurements, each with what else it might be."""
    codes = like_codes(first, table.open_to_doubt(features))
    doubts = {j: "a time" for j in _like_times(first, codes) if _epoch_times(values_of(first, j))}
    for position in {*features[:1], table.width - 1}.intersection(codes):
        if doubt := _doubt_by_place(table, position, values_of(first, position), 2 * len(codes) < len(features)):
            doubts[position] = doubt
    named = [j for j in codes if _may_be_doubtful(words_of(table.names[j]))] if table.names else []
    return doubts | dict(apply_rules(DOUBTFUL, table, first, named))


def _doubt_by_place(table: Table, position: int, values: Array, among_fractions: bool) -> str | None:
    """A serial number or a class code is put first or last, where it may show even without a name."""
    is_long, leads_unnamed = len(values) >= ROWS_TO_SUSPECT, position == 0 and not table.names
    if _count_rows(values) and (is_long or (leads_unnamed and table.is_text_file)):
        return "a serial number"
    if table.names or not (is_long and among_fractions and are_whole(values)):
        return None
    if len(np.unique(values)) <= _MOST_CLASSES:
        return "a code"
    return "a serial number" if leads_unnamed and _all_differ(values) else None


def apply_rules(rules: Sequence[Rule], table: Table, first: Piece, positions: list[int]) -> Iterator[tuple[int, str]]:
    for position in positions:
        name, values = words_of(table.name(position)), values_of(first, position)
        if reason := next((r.reason for r in rules if re.fullmatch(r.name, name) and r.values(values)), None):
            yield position, reason


def words_of(name: str) -> str:
    return _WORD_BREAK.sub(" ", _OPENING_BRACKET.sub(" ( ", name[:_LONGEST_NAME])).strip().lower()


def values_of(piece: Piece, position: int) -> Array:
    values = piece.numbers[:_JUDGED_ROWS, position]
    finite: Array = values[np.isfinite(values)]
    return finite


def like_codes(piece: Piece, among: Sequence[int]) -> list[int]:
    """One row rules out most measurements at a glance, which matters in a table of 100,000 columns."""
    row = piece.numbers[0, among]
    return [among[i] for i in np.flatnonzero((row == np.round(row)) | ~(row < _SERIAL_DAYS[0])).tolist()]


def _like_times(piece: Piece, among: Sequence[int]) -> list[int]:
    least = _EPOCH_SECONDS[0] * _SUBSECOND_UNITS[0]
    return [among[i] for i in np.flatnonzero(piece.numbers[0, among] >= least).tolist()]
