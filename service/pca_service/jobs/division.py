"""Dividing files into parts: Parquet between its row groups, and a large CSV file between its rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from operator import attrgetter

from pca_service.errors import EmptyTable
from pca_service.jobs.data_root import JSON_LINES_SUFFIXES, SPARSE_SUFFIXES
from pca_service.jobs.executors import Executor, Report, in_threads
from pca_service.jobs.parts import Part, PartReader, changed, is_parquet
from pca_service.schemas.table_options import ColumnOptions
from pca_service.tables.body import Body, line_at
from pca_service.tables.formats import DELIMITED
from pca_service.tables.formats.delimited import spans
from pca_service.tables.formats.delimited.layout import Layout, detect
from pca_service.tables.formats.delimited.spans import Count, Span
from pca_service.tables.formats.delimited.totals import ROWS_CONSULTED, Sums
from pca_service.tables.upload import GZIP

# Opening a file is mostly waiting, for a disk or for a bucket.
_FILES_AT_ONCE = 8
# Roughly what finding a CSV file's rows takes, beside reading them.
_SURVEY_SHARE = 0.1
# A CSV file's last part is read twice, to look for a totals row, so it is this much of a usual one.
_LAST_PART_SHARE = 1 / 32


def divide(reader: PartReader, paths: list[str], part_bytes: int, executor: Executor, report: Report) -> list[Part]:
    files = list(in_threads(partial(_outline, reader, part_bytes), paths, _FILES_AT_ONCE))
    rough = [part for parts in files for part in parts if part.csv]
    surveyed = executor.map(rough, partial(_guess, reader), lambda done: report(_SURVEY_SHARE * done)) if rough else []
    guesses = iter(surveyed)
    parts: list[Part] = []
    for found in files:
        if found and found[0].csv:
            with reader.reading(found[0].path, found[0].stamp):
                found = list(_mended(reader, found, [next(guesses) for _ in found]))
        parts += [replace(part, number=len(parts) + i, first_of_file=len(parts)) for i, part in enumerate(found)]
    return parts


def refuse_totals(reader: PartReader, parts: Iterable[Part], sums: Mapping[str, Sums]) -> None:
    """Look at the end of each divided CSV file, now that the sums of its parts are known."""
    if reader.options.skip_footer == 0:  # the caller says that every row is data
        return
    for path, of_file in groupby(parts, attrgetter("path")):
        first, *_ = found = list(of_file)
        if not first.csv:
            continue
        layout, starts = first.csv[0], [part.csv[1] for part in found if part.csv]
        early_enough = (s for s in reversed(starts) if s.before.rows <= sums[path].count - ROWS_CONSULTED)
        last = replace(next(early_enough, starts[0]), stop=layout.end)
        with reader.reading(path, first.stamp):
            body, is_fit = reader.root.open(path, first.stamp), isinstance(reader.options, ColumnOptions)
            spans.check_ending(body, layout, last, sums[path], is_fit=is_fit)


def _outline(reader: PartReader, part_bytes: int, path: str) -> list[Part]:
    """Those of a CSV file are rough: they may begin and end anywhere."""
    if (stamp := reader.root.stamp(path)) is None:
        raise changed(path)
    with reader.reading(path, stamp):
        body = reader.root.open(path, stamp)
        whole = Part(path, stamp, body.size)
        if reader.options.transpose or path.lower().endswith((*SPARSE_SUFFIXES, *JSON_LINES_SUFFIXES)):
            return [replace(whole, is_large=True)]
        if is_parquet(body):
            return _by_row_groups(whole, reader.root.open_parquet(path, stamp), part_bytes)
        if body.size <= part_bytes or not (layout := _layout(reader, path, body)):
            return [whole]
    last = max(layout.start, layout.end - int(part_bytes * _LAST_PART_SHARE) - 1)
    cuts = [*range(layout.start, last, part_bytes), last, layout.end]
    return [replace(whole, size=stop - start, csv=(layout, Span(start, stop))) for start, stop in pairwise(cuts)]


def _by_row_groups(whole: Part, body: Body, part_bytes: int) -> list[Part]:
    from pca_service.tables.formats import parquet

    parts: list[Part] = []
    row = 0
    for group, (rows, size) in enumerate(parquet.row_groups(body)):
        if rows and parts and parts[-1].size < part_bytes:
            last = parts[-1]
            parts[-1] = replace(last, size=last.size + size, groups=(*(last.groups or ()), group))
        elif rows:
            parts.append(replace(whole, size=size, first_row=row, groups=(group,)))
        row += rows
    return parts


def _layout(reader: PartReader, path: str, body: Body) -> Layout | None:
    """Of a CSV file that can be read from the middle, as one that must first be unpacked or converted cannot."""
    if body.read(0, len(GZIP)) == GZIP or (reader.options.encoding or "utf-8").lower() != "utf-8":
        return None
    if reader.unwrap(path, body).content != (DELIMITED, body):
        return None
    try:
        return detect(body, reader.options, reader.limits)
    except EmptyTable:
        return None


def _guess(reader: PartReader, rough: Part) -> Span | None:
    """Takes the next line for the start of a row, which is wrong only if a quoted cell goes on there."""
    assert rough.csv
    layout, span = rough.csv
    with reader.reading(rough.path, rough.stamp):
        body = reader.root.open(rough.path, rough.stamp)
        start = span.start if span.start == layout.start else body.line_end(span.start - 1, layout.end)
        body.known_line = start, 1  # no message comes of a survey, so none needs the lines above counted
        return spans.survey(body, layout, start, body.line_end(span.stop - 1, layout.end))


def _mended(reader: PartReader, rough: list[Part], guesses: list[Span | None]) -> Iterator[Part]:
    """A guess was right if it starts where the rows before it stop. The others are surveyed again from there."""
    first, body = rough[0], reader.root.open(rough[0].path, rough[0].stamp)
    assert first.csv
    layout = first.csv[0]
    start, before = layout.start, Count(lines=line_at(body, layout.start) - 1)
    for goal, span in zip((part.csv[1].stop for part in rough if part.csv), guesses, strict=True):
        if span is None or span.start != start:
            body.known_line = start, before.lines + 1
            # What cannot be surveyed is left in one part, for its reader to take or to explain.
            span = spans.survey(body, layout, start, body.line_end(goal - 1, layout.end)) or Span(start, layout.end)
        if span.within is None or span.within.rows:
            placed = replace(span, before=before)
            yield replace(first, size=span.stop - start, first_row=before.rows, csv=(layout, placed))
        if span.within is None:
            return
        start, before = span.stop, before + span.within
