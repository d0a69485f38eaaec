"""Where the samples are in columns: which columns describe the variables instead, and so are not samples."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from pca_core.arrays import Array
from pca_service.tables.role_rules import (
    ROW_COUNTER,
    ROWS_TO_SUSPECT,
    Rule,
    apply_rules,
    are_whole,
    like_codes,
    may_be_left_out,
    recognise,
    values_of,
    words_of,
)
from pca_service.tables.table import Piece, Table

_LONGEST_INITIALS = 2
# A sample may have any name, such as ID_A, so far fewer names leave a column out than in `role_rules`.
_VARIABLE = r"(gene|probe|protein|transcript|entrez|otu|feature|variable|wavelength|wavenumber|nm|m z)"
_VARIABLE_NAME = rf"#?{_VARIABLE}s?( ?id| name| symbol|( \()? nm)?"
_CATALOGUED = rf"({_VARIABLE}|probe ?set|hgnc|ncbi|tax|taxon|taxonomy|compound|metabolite|peptide|peak|snp|marker)"
_AXIS = (
    r"(wave ?length|wave ?number|(raman|chemical) shift|shift|ppm|nm|cm ?[1¹]|1 cm|m ?z|mass|rt|ret(ention)? time|time"
    r"|energy|ev|frequency|freq|hz|(2|two) ?theta|2θ|angle|channel)( \(.*| nm| ppm| cm 1| min| s| ev| hz| da)?"
)
_NAMES_OF_ROWS = Rule("identifier", rf"(.+ |#)?{_CATALOGUED} ?id|entrez( gene)?|id (ref|{_CATALOGUED})", are_whole)
# Beside a chromosome, as featureCounts and BED files have them.
_COORDINATE = Rule("coordinate", r"(chrom |gene |tx )?(start|end|stop|length|width|pos|position)|strand", are_whole)
_CHROMOSOME = Rule("coordinate", r"#? ?(chr|chrom|chromosome|seq ?names?)", are_whole)
_DESCRIPTION = (
    r"(gene |transcript |effective |sequence )?length|start|end|base mean|ave expr|log ?2? ?(fc|fold change)"
    r"|p ?adj|[pq] ?value|score|(.+ )?peptides|(mol|molecular) weight.*|(.+ )?coverage.*"
)
_may_describe = re.compile(_DESCRIPTION).fullmatch
_names_variables = re.compile(_VARIABLE_NAME).fullmatch
_names_axis = re.compile(_AXIS).fullmatch


def names_variables(table: Table, position: int = 0) -> bool:
    """Whether a column's name, such as `gene`, says that the rows are variables."""
    return table.names is not None and bool(_names_variables(words_of(table.names[position])))


def describe_variables(table: Table, first: Piece, among: Sequence[int]) -> dict[int, str]:
    """Where the samples are columns: those of these columns of numbers that are not samples, each with its reason."""
    if not table.names or not (among := table.open_to_doubt(among)):
        return {}
    is_genomic = any(re.fullmatch(_CHROMOSOME.name, words_of(name)) for name in table.names)
    rules = (_NAMES_OF_ROWS, ROW_COUNTER, *((_CHROMOSOME, _COORDINATE) if is_genomic else ()))
    reasons = dict(apply_rules(rules, table, first, like_codes(first, among)))
    axes = list(takewhile(lambda j: _is_named_as_axis(table, j), (j for j in among if j not in reasons)))
    lacks_names = len(among) == table.width and table.index is None
    # Beside a column of names, a lone RT may be the sample that was kept at room temperature.
    if lacks_names or len(axes) != 1 or len(table.names[axes[0]].strip()) > _LONGEST_INITIALS:
        reasons |= dict.fromkeys(axes, "axis")
    if lacks_names and not reasons:
        if list(recognised := recognise(table, first, among)) == [0]:
            return recognised
        if _steps_evenly(values_of(first, 0)):
            return {0: "axis"}
    return reasons


def suspect_samples(table: Table, first: Piece) -> list[str]:
    """In a transposed table, the few samples whose names would also suit a column that describes the variables."""
    names = list(map(str, table.index or ()))[: len(first.numbers)]
    found = [
        name
        for name, words, row in zip(names, map(words_of, names), first.numbers, strict=False)
        if _names_axis(words) or _may_describe(words) or (may_be_left_out(words) and are_whole(row[np.isfinite(row)]))
    ]
    return found if 2 * len(found) < len(names) else []


def is_sorted_alone(first: Piece) -> bool:
    """Whether the first column only rises or only falls, as an axis does, and the next does not."""
    return first.numbers.shape[1] > 1 and _is_sorted(values_of(first, 0)) and not _is_sorted(values_of(first, 1))


def _is_named_as_axis(table: Table, position: int) -> bool:
    return names_variables(table, position) or bool(_names_axis(words_of(table.name(position))))


def _is_sorted(values: Array) -> bool:
    steps = np.diff(values)
    return len(values) >= ROWS_TO_SUSPECT and bool((steps > 0).all() or (steps < 0).all())


def _steps_evenly(values: Array) -> bool:
    """As wavelengths do, and no measurement does."""
    steps = np.diff(values)
    return bool(len(steps) >= ROWS_TO_SUSPECT and steps[0] and np.allclose(steps, steps[0], atol=0))
