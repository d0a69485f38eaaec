"""Columns of numbers that are not measurements, in any format. A rule needs both the name and the values to fit."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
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
_ROWS_TO_SUSPECT = 10
_MOST_CLASSES = 10
_JUDGED_ROWS = 10_000
_LONGEST_INITIALS = 2


def _whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())


def _within(values: Array, span: tuple[float, float], unit: float = 1) -> bool:
    return bool(values.size and values.min() >= span[0] * unit and values.max() <= span[1] * unit)


def _all_differ(values: Array) -> bool:
    return _whole(values) and len(np.unique(values)) == len(values) >= _ROWS_TO_COUNT


def _count_rows(values: Array) -> bool:
    return _all_differ(values) and bool(np.ptp(values) == len(values) - 1)


def _epoch_times(values: Array) -> bool:
    return any(_within(values, _EPOCH_SECONDS, unit) for unit in (1, *_SUBSECOND_UNITS))


def _yyyymmdd(values: Array) -> bool:
    months, days = values // 100 % 100, values % 100
    return _within(values, _YYYYMMDD) and _whole(values) and _within(months, (1, 12)) and _within(days, (1, 31))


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
    return _whole(values) and bool(2 * np.isin(steps, _DAYS_A_PERIOD).sum() >= np.count_nonzero(steps))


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

_ROW_COUNTER = Rule(
    "row counter",
    rf"({_ROW} ?)?{_NUMBER}|row|obs|record|rec ?no|serial|idx|index|c0|unnamed \d+|index level \d+",
    _count_rows,
)
LEFT_OUT = (
    Rule("identifier", rf"(?!(is|has) )(.+ )?(id|uuid|guid|{_IDENTIFIED}id)", _whole),
    Rule("identifier", rf"id (?!{_OF_A_QUANTITY}$)[^\d(][^(]*", _whole),
    _ROW_COUNTER,
    Rule("date", rf"(?!.* to date)(.+ )?{_DATE}|{_DATE} .+|(created|updated) (at|on)", _dates),
    Rule("date", _PERIOD, _calendar),
    Rule("date", r"t|ts|epoch|(unix |epoch |event )?time|created|updated", _epoch_times),
)
DOUBTFUL = (
    Rule("a year or a date", rf"(.+ )?(year|yr|month|yyyymm(dd)?|{_DATE})|{_DATE} .+", _whole),
    Rule("a date", rf"{_PERIOD}|created|updated", _dates),
    Rule("a time", r".+ (time|at)|time .+", _epoch_times),
    Rule(
        "a code",
        r"(.+ )?(class|label|category|type|group|cluster|species|target|code|zip|zipcode|postcode|fips)",
        _whole,
    ),
    Rule("a serial number", rf"(.+ )?({_NUMBER}|serial|key|index|idx)|c0", _all_differ),
    Rule("an identifier", r"#?([fipu]|geo)id", _whole),
    Rule("an identifier", rf"id (.+ )?\( (?!(.|{_OF_A_QUANTITY})$).+", _all_differ),
)

# Where the samples are columns, a sample may have any name, such as ID_A. So far fewer names leave a column out.
_VARIABLE = r"(gene|probe|protein|transcript|entrez|otu|feature|variable|wavelength|wavenumber|nm|m z)"
_VARIABLE_NAME = rf"#?{_VARIABLE}s?( ?id| name| symbol|( \()? nm)?"
_CATALOGUED = rf"({_VARIABLE}|probe ?set|hgnc|ncbi|tax|taxon|taxonomy|compound|metabolite|peptide|peak|snp|marker)"
_AXIS = (
    r"(wave ?length|wave ?number|(raman|chemical) shift|shift|ppm|nm|cm ?[1¹]|1 cm|m ?z|mass|rt|ret(ention)? time|time"
    r"|energy|ev|frequency|freq|hz|(2|two) ?theta|2θ|angle|channel)( \(.*| nm| ppm| cm 1| min| s| ev| hz| da)?"
)
_NAMES_OF_ROWS = Rule("identifier", rf"(.+ |#)?{_CATALOGUED} ?id|entrez( gene)?|id (ref|{_CATALOGUED})", _whole)
# Beside a chromosome, as featureCounts and BED files have them.
_COORDINATE = Rule("coordinate", r"(chrom |gene |tx )?(start|end|stop|length|width|pos|position)|strand", _whole)
_CHROMOSOME = Rule("coordinate", r"#? ?(chr|chrom|chromosome|seq ?names?)", _whole)
_DESCRIPTION = (
    r"(gene |transcript |effective |sequence )?length|start|end|base mean|ave expr|log ?2? ?(fc|fold change)"
    r"|p ?adj|[pq] ?value|score|(.+ )?peptides|(mol|molecular) weight.*|(.+ )?coverage.*"
)
_may_describe = re.compile(_DESCRIPTION).fullmatch
_names_variables = re.compile(_VARIABLE_NAME).fullmatch
_names_axis = re.compile(_AXIS).fullmatch

_OPENING_BRACKET = re.compile(r"[(\[]")
_WORD_BREAK = re.compile(r"(?:[^\w#(]|_)+|(?<=[a-z])(?=[A-Z])|(?<=ID)(?=[A-Z][a-z])")
_LONGEST_NAME = 100
_may_be_left_out = re.compile("|".join(rule.name for rule in LEFT_OUT)).fullmatch
_may_be_doubtful = re.compile("|".join(rule.name for rule in DOUBTFUL)).fullmatch


def suggestive_names(table: Table, among: Sequence[int]) -> list[int]:
    """The columns that their names alone might leave out."""
    return [j for j in table.open_to_doubt(among) if _may_be_left_out(_words(table.names[j]))] if table.names else []


def recognise(table: Table, first: Piece, among: Sequence[int]) -> dict[int, str]:
    """The identifiers, row counters and dates among these columns, each with its reason."""
    if not table.names:
        return {}
    return dict(_apply(LEFT_OUT, table, first, suggestive_names(table, _like_codes(first, table.open_to_doubt(among)))))


def suspect(table: Table, first: Piece, features: Sequence[int]) -> dict[int, str]:
    """The features that cannot be told from measurements, each with what else it might be."""
    codes = _like_codes(first, table.open_to_doubt(features))
    doubts = {j: "a time" for j in _like_times(first, codes) if _epoch_times(_values(first, j))}
    for position in {*features[:1], table.width - 1}.intersection(codes):
        if doubt := _doubt_by_place(table, position, _values(first, position), 2 * len(codes) < len(features)):
            doubts[position] = doubt
    named = [j for j in codes if _may_be_doubtful(_words(table.names[j]))] if table.names else []
    return doubts | dict(_apply(DOUBTFUL, table, first, named))


def _doubt_by_place(table: Table, position: int, values: Array, among_fractions: bool) -> str | None:
    """A serial number or a class code is put first or last, where it may show even without a name."""
    is_long, leads_unnamed = len(values) >= _ROWS_TO_SUSPECT, position == 0 and not table.names
    if _count_rows(values) and (is_long or (leads_unnamed and table.is_text_file)):
        return "a serial number"
    if table.names or not (is_long and among_fractions and _whole(values)):
        return None
    if len(np.unique(values)) <= _MOST_CLASSES:
        return "a code"
    return "a serial number" if leads_unnamed and _all_differ(values) else None


def names_variables(table: Table, position: int = 0) -> bool:
    """Whether a column's name, such as `gene`, says that the rows are variables."""
    return table.names is not None and bool(_names_variables(_words(table.names[position])))


def describe_variables(table: Table, first: Piece, among: Sequence[int]) -> dict[int, str]:
    """Where the samples are columns: those of these columns of numbers that are not samples, each with its reason."""
    if not table.names or not (among := table.open_to_doubt(among)):
        return {}
    is_genomic = any(re.fullmatch(_CHROMOSOME.name, _words(name)) for name in table.names)
    rules = (_NAMES_OF_ROWS, _ROW_COUNTER, *((_CHROMOSOME, _COORDINATE) if is_genomic else ()))
    reasons = dict(_apply(rules, table, first, _like_codes(first, among)))
    axes = list(takewhile(lambda j: _is_named_as_axis(table, j), (j for j in among if j not in reasons)))
    lacks_names = len(among) == table.width and table.index is None
    # Beside a column of names, a lone RT may be the sample that was kept at room temperature.
    if lacks_names or len(axes) != 1 or len(table.names[axes[0]].strip()) > _LONGEST_INITIALS:
        reasons |= dict.fromkeys(axes, "axis")
    if lacks_names and not reasons:
        if list(recognised := recognise(table, first, among)) == [0]:
            return recognised
        if _steps_evenly(_values(first, 0)):
            return {0: "axis"}
    return reasons


def suspect_samples(table: Table, first: Piece) -> list[str]:
    """In a transposed table, the few samples whose names would also suit a column that describes the variables."""
    names = list(map(str, table.index or ()))[: len(first.numbers)]
    found = [
        name
        for name, words, row in zip(names, map(_words, names), first.numbers, strict=False)
        if _names_axis(words) or _may_describe(words) or (_may_be_left_out(words) and _whole(row[np.isfinite(row)]))
    ]
    return found if 2 * len(found) < len(names) else []


def is_sorted_alone(first: Piece) -> bool:
    """Whether the first column only rises or only falls, as an axis does, and the next does not."""
    return first.numbers.shape[1] > 1 and _is_sorted(_values(first, 0)) and not _is_sorted(_values(first, 1))


def _is_named_as_axis(table: Table, position: int) -> bool:
    return names_variables(table, position) or bool(_names_axis(_words(table.name(position))))


def _is_sorted(values: Array) -> bool:
    steps = np.diff(values)
    return len(values) >= _ROWS_TO_SUSPECT and bool((steps > 0).all() or (steps < 0).all())


def _steps_evenly(values: Array) -> bool:
    """As wavelengths do, and no measurement does."""
    steps = np.diff(values)
    return bool(len(steps) >= _ROWS_TO_SUSPECT and steps[0] and np.allclose(steps, steps[0], atol=0))


def _apply(rules: Sequence[Rule], table: Table, first: Piece, positions: list[int]) -> Iterator[tuple[int, str]]:
    for position in positions:
        name, values = _words(table.name(position)), _values(first, position)
        if reason := next((r.reason for r in rules if re.fullmatch(r.name, name) and r.values(values)), None):
            yield position, reason


def _words(name: str) -> str:
    return _WORD_BREAK.sub(" ", _OPENING_BRACKET.sub(" ( ", name[:_LONGEST_NAME])).strip().lower()


def _values(piece: Piece, position: int) -> Array:
    values = piece.numbers[:_JUDGED_ROWS, position]
    finite: Array = values[np.isfinite(values)]
    return finite


def _like_codes(piece: Piece, among: Sequence[int]) -> list[int]:
    """One row rules out most measurements at a glance, which matters in a table of 100,000 columns."""
    row = piece.numbers[0, among]
    return [among[i] for i in np.flatnonzero((row == np.round(row)) | ~(row < _SERIAL_DAYS[0])).tolist()]


def _like_times(piece: Piece, among: Sequence[int]) -> list[int]:
    least = _EPOCH_SECONDS[0] * _SUBSECOND_UNITS[0]
    return [among[i] for i in np.flatnonzero(piece.numbers[0, among] >= least).tolist()]
