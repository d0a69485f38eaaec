"""Deciding which columns are features, and saying why the others are not."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from pca_service.errors import AmbiguousFile, InvalidTable, quote, quote_some, shorten
from pca_service.findings import FitWarning, IgnoredColumn
from pca_service.schemas.table_options import ColumnOptions
from pca_service.suggestions import suggest
from pca_service.tables.cells import hides_number, looks_like_date
from pca_service.tables.columns import Columns
from pca_service.tables.labels import candidates, label_columns
from pca_service.tables.missing import find_sentinels, mark_missing
from pca_service.tables.names import Names, duplicate
from pca_service.tables.role_rules import recognise, suspect
from pca_service.tables.rows import feature_positions
from pca_service.tables.sample_rules import names_variables, suspect_samples
from pca_service.tables.sparse import require_width
from pca_service.tables.table import Piece, Table
from pca_service.tables.tally import Tally
from pca_service.tables.vectors import vectors_used

# A sparse table can have a million columns that `features` passes over, and each is in every summary.
_MOST_PASSED_OVER = 10_000


class Roles:
    """Guessed from the first piece, then settled by a tally of all. `fixed` columns are looked for, not chosen."""

    def __init__(self, table: Table, first: Piece, options: ColumnOptions, fixed: Columns | None = None) -> None:
        require_width(table)
        self._table, self._options, self._fixed = table, options, fixed
        self.na_values = fixed.markers(options.na_values) if fixed else options.na_values or []
        self.first = mark_missing(first, self.na_values, first.columns) if self.na_values else first
        self._names: Names | None = None
        self._labels = label_columns(table, options.index_column)
        self._recognised = {} if fixed else recognise(table, self.first, range(table.width))

    def guess(self) -> list[int]:
        """The positions of the features, then of the target."""
        tally, options = Tally.of(self.first), self._options
        try:
            return self._choose(tally)[0]
        except InvalidTable:
            named = [*(options.features or ()), *(options.exclude or ()), options.target or ""]
            if (tally.empty() or tally.vectors) and any(name.endswith("]") for name in named):
                return []  # it may be an entry of vectors that start further down, which a tally will show
            raise

    def settle(self, tally: Tally) -> tuple[list[int], Columns, list[FitWarning]]:
        positions, reasons = self._choose(tally)
        warnings = list(self._check_sentinels(tally, positions))
        if self._fixed:
            return positions, self._fixed.model_copy(update={"na_values": self.na_values}), warnings
        columns = self._describe(positions, reasons)
        if self._options.features is None:
            warnings += self._doubts(positions[: len(columns.features)])
            warnings += self._doubts_about_text(tally, reasons)
        if self._options.transpose and self._table.matrix is None and (detail := self._doubt_about_samples()):
            warnings.append(FitWarning(code="doubtful_sample", detail=detail))
        if not self._options.transpose and 0 in reasons and names_variables(self._table):
            name = quote(self._table.name(0))
            detail = f"Each {name} was taken for a sample. If the samples are the columns, give transpose=true."
            warnings.append(FitWarning(code="samples_in_columns", detail=detail))
        return positions, columns, warnings

    def _choose(self, tally: Tally) -> tuple[list[int], dict[int, str]]:
        """The positions, and the reason for leaving out each other column."""
        table, options = self._table, self._options
        if self._fixed:
            return list(feature_positions(table, self._fixed, self._labels, with_target=True)), {}
        reasons = self._left_out_by_default(tally)
        if options.features is None and not options.exclude and options.target is None:
            return [j for j in range(table.width) if j not in reasons], reasons

        names = self._names = self._names or Names(table.all_names())
        offered: Sequence[int] = range(table.width)
        if options.features is not None:  # naming a column overrules every reason to leave it out
            offered = list(dict.fromkeys(names.expand(options.features, "features names")))
            reasons = dict.fromkeys(range(table.width), "not in features") | reasons
            for position in offered:
                del reasons[position]
        # Transposing has taken out already those that were the file's own columns.
        excluded = [name for name in options.exclude or () if name.strip() not in (table.set_aside or ())]
        reasons |= dict.fromkeys(names.expand(excluded, "exclude names"), "excluded")
        target = None if options.target is None else names.require([options.target], "target names")[0]
        if options.features is not None and target in offered and target not in reasons:
            raise InvalidTable(f"{quote(options.target)} cannot be both the target and one of the features.")
        features = [j for j in offered if j not in reasons and j != target]
        if target is None:
            return features, reasons
        reasons.pop(target, None)
        return [*features, target], reasons

    def _left_out_by_default(self, tally: Tally) -> dict[int, str]:
        # A JSON matrix has no text columns, so a stray cell there is reported rather than taken for one.
        text = () if self._table.numbers_only else tally.text()
        reasons = {j: "date" if looks_like_date(min(tally.words[j])) else "text" for j in text}
        reasons |= self._recognised | dict.fromkeys(tally.empty(), "empty")
        return reasons | dict.fromkeys(self._labels, "row labels")

    def _describe(self, positions: list[int], reasons: dict[int, str]) -> Columns:
        table, options, all_names = self._table, self._options, self._table.all_names()
        if not self._labels and table.index is None:
            reasons = reasons | dict.fromkeys(islice(candidates(self.first, reasons), 1), "row labels")
        ignored = [IgnoredColumn(name=name, reason=reason) for name, reason in (table.set_aside or {}).items()]
        ignored += [IgnoredColumn(name=all_names[j], reason=reasons[j]) for j in _listed(table, reasons)]
        names = [all_names[position].strip() for position in positions]
        if len(set(names)) < len(names):
            raise self._duplicate(Counter(names).most_common(1)[0][0])
        vectors = vectors_used(table, names)
        target = names.pop() if options.target is not None else None
        if not names:
            left_out = quote_some([f"{shorten(column.name, 40)}: {column.reason}" for column in ignored])
            advice = " If the file's columns ran together, give delimiter." if table.is_text_file else ""
            raise InvalidTable(f"No column is left to be a feature ({left_out}).{advice}")
        in_order = table.names is not None or positions == list(range(len(positions)))
        return Columns(
            features=names,
            target=target,
            named=table.names is not None,
            source_width=table.width,
            positions=None if in_order else positions,
            index_column=options.index_column,
            ignored=ignored,
            na_values=self.na_values,
            vectors=vectors,
            transposed=options.transpose,
            preprocess=options.preprocess,
        )

    def _duplicate(self, name: str) -> InvalidTable:
        if self._options.transpose:
            return duplicate(name, "Or take the names from another column with index_column, or name it in exclude.")
        advice = (
            "If the header takes two lines, skip_rows=1 leaves out the first. "
            "If no line names the columns, skip them all and give header=false."
        )
        return duplicate(name, advice if self._table.is_text_file else "")

    def _check_sentinels(self, tally: Tally, positions: list[int]) -> Iterator[FitWarning]:
        if not (found := find_sentinels(tally.lowest, positions)):
            return
        names = [self._table.name(position) for position in found]
        codes = list(dict.fromkeys(found.values()))[:5]
        detail = (
            f"{' and '.join(codes)} in {quote_some(names)} lies far below the other values, like a code for a missing "
            f"one. If it is, give {'&'.join(f'na_values={code}' for code in codes)}."
        )
        if self._table.is_text_file and self._options.na_values is None and not self.na_values:
            raise AmbiguousFile(
                f"{detail} If it is a measurement, give na_values=NA.",
                column=shorten(names[0]),
                suggestions=suggest("na_values", codes, ["NA"]),
            )
        yield FitWarning(code="possible_sentinel", detail=detail)

    def _doubts_about_text(self, tally: Tally, reasons: dict[int, str]) -> Iterator[FitWarning]:
        found = (j for j, why in reasons.items() if why == "text" and all(map(hides_number, tally.words[j])))
        if names := list(map(self._table.name, sorted(found))):
            yield FitWarning(
                code="numbers_as_text",
                detail=f"Left out as text, though {quote_some(names)} may hold measurements. To use such a column, "
                "send plain numbers. To leave it out without this warning, name it in exclude.",
            )

    def _doubt_about_samples(self) -> str | None:
        table = self._table
        if table.names is None and table.index is not None:
            return (
                f"No column names the features, so {quote(table.index[0])} was taken for a sample. If it holds their "
                "names, give it as index_column."
            )
        if names := suspect_samples(table, self.first):
            return (
                f"Analysed as a sample, though {quote_some(names)} may describe the features. To leave a column out, "
                "name it in exclude."
            )
        return None

    def _doubts(self, features: list[int]) -> Iterator[FitWarning]:
        if doubts := sorted(suspect(self._table, self.first, features).items()):
            shown = ", ".join(f"{quote(self._table.name(j))} may be {what}" for j, what in doubts[:10])
            more = f", and {len(doubts) - 10:,} more are alike" if len(doubts) > 10 else ""
            yield FitWarning(
                code="doubtful_feature",
                detail=f"Analysed as a measurement, though {shown}{more}. To leave a column out, name it in exclude.",
            )


def _listed(table: Table, reasons: dict[int, str]) -> list[int]:
    """The columns that a summary names as ignored."""
    if not table.is_sparse:
        return sorted(reasons)
    passed_over = islice((j for j, why in reasons.items() if why == "not in features"), _MOST_PASSED_OVER)
    return sorted([*passed_over, *(j for j, why in reasons.items() if why != "not in features")])
