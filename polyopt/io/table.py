"""Tables as people save them: finding the separator, the header, the numbers and what is not data."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from polyopt.errors import InputError
from polyopt.kernels import Array

_MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "-", "?", "#div/0!", "#value!"}
_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|mean|average", re.IGNORECASE)
_NUMBER_LIKE = re.compile(r"[-+(]?[$€£]? ?([.,]?\d[\d.,' ]*(e[-+]?\d+)?|inf(inity)?) ?[%$€£)]?-?", re.IGNORECASE)
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}' ]\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?", re.IGNORECASE)


_WITH_POINT, _WITH_COMMA = _number_pattern(".", ","), _number_pattern(",", ".")


class Stored(str):
    """The text of a cell that its file holds as a number, so that its point is a decimal mark."""

    __slots__ = ()


@dataclass
class Table:
    """The cells of a file's data rows, as text. `places` says where in the file each row is."""

    names: list[str]
    has_header: bool
    rows: list[list[str]]
    places: list[int]
    separator: str = ","
    notes: list[str] = field(default_factory=list)
    # Columns that the file itself marks as naming the rows: a stored index, a feature's id, a matrix's labels.
    label_columns: list[int] = field(default_factory=list)
    row_word: str = "Line"  # what `places` counts

    def column_index(self, name: str) -> int | None:
        """The column with this name or, failing that, with this position counted from 1."""
        for matches in (lambda other: other == name, lambda other: other.casefold() == name.strip().casefold()):
            found = [index for index, other in enumerate(self.names) if matches(other)]
            if len(found) > 1:
                raise InputError(f"{len(found)} columns are named '{name}'. Rename one, or give its position.")
            if found:
                return found[0]
        return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= len(self.names) else None

    def require_column(self, name: str, option: str) -> int:
        index = self.column_index(name)
        if index is None:
            raise InputError(f"{option}: there is no column '{name}'. The columns are {', '.join(self.names[:30])}.")
        return index

    def texts(self, column: int) -> list[str]:
        return [row[column].strip() for row in self.rows]

    @cached_property
    def numeric_columns(self) -> list[int]:
        """The columns in which most filled cells are numbers, other than labels."""
        return [column for column in _numeric_columns(self.rows) if column not in self.label_columns]

    def missing(self, columns: list[int]) -> Array:
        """For each row, whether it lacks a number in any of these columns."""
        return np.array([not all(looks_numeric(row[column]) for column in columns) for row in self.rows], dtype=bool)

    def subset(self, rows: Sequence[int] | Array) -> "Table":
        """The table of these rows, given as positions or as a mask."""
        kept = np.arange(len(self.rows))[np.asarray(rows)].tolist() if len(rows) else []
        places = [self.places[row] for row in kept]
        return replace(self, rows=[self.rows[row] for row in kept], places=places, notes=list(self.notes))

    def numbers(self, columns: list[int]) -> Array:
        """These columns as a table of numbers. Raises at the first cell that is not one."""
        cells = [[row[column] for column in columns] for row in self.rows]
        try:
            values = np.array(cells, dtype=np.float64)
            if not np.isnan(values).any() and not _may_have_thousands_points(cells):
                return values
        except ValueError:
            pass
        comma, values = self._has_decimal_comma(columns), np.empty((len(cells), len(columns)))
        for row, texts in enumerate(cells):
            for position, cell in enumerate(texts):
                text = _tidy(cell)
                if text.casefold().lstrip("+-") in ("inf", "infinity") or (isinstance(cell, Stored) and text != "nan"):
                    values[row, position] = float(text)
                elif (_WITH_COMMA if comma else _WITH_POINT).fullmatch(text):
                    values[row, position] = float(re.sub("[.' ]" if comma else "[,' ]", "", text).replace(",", "."))
                else:
                    fault = "has no value" if text.casefold() in _MISSING else f"holds '{text}', which is not a number"
                    raise InputError(
                        f"{self.row_word} {self.places[row]}, column '{self.names[columns[position]]}' {fault}. "
                        "Correct it, delete the row, or choose other columns with --columns."
                    )
        return values

    def _has_decimal_comma(self, columns: list[int]) -> bool:
        """Cells that can be read in only one way decide the style: in these columns, or else in the whole file."""
        doubtful = None
        for searched in (columns, self.numeric_columns):
            typed = (row[column] for row in self.rows for column in searched if not isinstance(row[column], Stored))
            marked = [_tidy(cell) for cell in typed if "," in cell or "." in cell]
            votes = Counter((bool(_WITH_POINT.fullmatch(cell)), bool(_WITH_COMMA.fullmatch(cell))) for cell in marked)
            if votes[True, False] or votes[False, True] or not votes[True, True]:
                return votes[False, True] > votes[True, False]
            doubtful = doubtful or next(cell for cell in marked if _WITH_POINT.fullmatch(cell))
        if self.separator == ";" or "," in str(doubtful):
            raise InputError(
                f"'{doubtful}' can be read with a decimal mark or a thousands mark, and no other number "
                "settles which. Save the file without thousands marks, or with another number of decimals."
            )
        return False


def _may_have_thousands_points(cells: list[list[str]]) -> bool:
    marked = (cell for row in cells for cell in row if "." in cell and not isinstance(cell, Stored))
    fits = (_WITH_COMMA.fullmatch(cell.strip()) is not None for cell in marked)
    return next(fits, False) and all(fits)


def table_from_text(text: str, header: bool | None = None) -> Table:
    """The table in delimited text. `header` overrides the guess of whether the first row holds names."""
    text = re.sub(r"\Asep=.\r?\n", "\n", text)  # a hint that Excel reads
    separator = max("\t;,| ", key=lambda candidate: _steadiness(text[:200_000], candidate))
    table = table_from_cells(_split(text, separator), header, separator)
    maybe_one_column = separator == "," and len(table.names) == 2 and table.notes and not table.has_header
    if maybe_one_column and header is None and all(row[1].isdigit() and "." not in row[0] for row in table.rows):
        raise InputError(
            f"'{','.join(table.rows[0])}' on line {table.places[0]} can be two numbers or one with a decimal "
            "comma. Name both columns, or use decimal points."
        )
    return table


def _split(text: str, separator: str) -> list[tuple[int, list[str]]]:
    if separator == " ":
        text = re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text).replace("\t", " ")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, row) for row in reader]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} cannot be read as a table row ({error}).") from error


def _steadiness(text: str, separator: str) -> float:
    """The share of rows that have the usual width, in steps so coarse that a title does not count."""
    widths = [len(row) for _, row in _split(text, separator) if any(row)][-200:]
    if not widths:
        return 0.0
    width, count = Counter(reversed(widths)).most_common(1)[0]
    if width == 1:
        return 0.25 if separator == "\t" else 0.0
    return 1.0 if count >= 0.6 * len(widths) else 0.5 * count / len(widths) + 0.26 * (separator != " ")


def _tidy(cell: str) -> str:
    return cell.translate(_TYPOGRAPHY).strip()


def looks_numeric(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(_tidy(cell)) is not None


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    sample = rows[:: max(1, len(rows) // 200)]
    filled = [[cell for cell in column if cell.strip().casefold() not in _MISSING] for column in zip(*sample)]
    return [index for index, cells in enumerate(filled) if cells and 2 * sum(map(looks_numeric, cells)) >= len(cells)]


def table_from_cells(lines: list[tuple[int, list[str]]], header: bool | None, separator: str) -> Table:
    """The table in numbered rows of cells, without titles, blank rows and totals."""
    lines = [(place, row) for place, row in lines if "".join(row).strip()]
    if not lines:
        raise InputError("The file is empty.")
    usual = Counter(len(row) for _, row in reversed(lines)).most_common(1)[0][0]
    width = max(len(row) for _, row in lines)
    places, rows = [place for place, _ in lines], [row + [""] * (width - len(row)) for _, row in lines]
    used = [column for column in range(width) if any(row[column].strip() for row in rows)]
    if len(used) < width:
        rows = [[row[column] for column in used] for row in rows]
    numeric = _numeric_columns(rows[len(rows) > 1 :])
    first, names_at = _find_start(rows, numeric, header)
    last = len(rows)
    while last - 1 > first and _is_footer(rows[last - 1], numeric):
        last -= 1
    named = usual if names_at is None else max(usual, len(lines[names_at][1]))
    for place, row in lines[first:last]:
        if "".join(row[named:]).strip():
            raise InputError(
                f"Line {place} has {len(row)} cells, but the table has {named} columns. Correct that line."
            )
    names = [f"{position}" for position in range(1, len(used) + 1)]
    if names_at is not None:
        shift = int(len(lines[names_at][1]) == usual - 1 == len(used) - 1)  # R leaves out the name of the row names
        names = ([""] * shift + [cell.strip() for cell in rows[names_at]])[: len(used)]
    table = Table(names, names_at is not None, rows[first:last], places[first:last], separator)
    if not table.rows:
        raise InputError("The file has a header but no rows.")
    for index in [*range(first), *range(last, len(rows))]:
        if index != names_at:
            table.notes.append(f"Skipped line {places[index]}, which is not data: {' '.join(rows[index]).strip()[:50]}")
    for row, place in zip(table.rows, table.places):
        if numeric and len(numeric) < len(row) and _is_summary(row):
            raise InputError(f"Line {place} looks like a subtotal, not a point. Delete it, or rename it.")
    return table


def _is_summary(row: list[str]) -> bool:
    return any(_SUMMARY.fullmatch(cell.strip(" :*")) for cell in row[:3])


def _is_footer(row: list[str], numeric: list[int]) -> bool:
    """A total, or a remark: a comment or a sentence alone in the first cell."""
    alone = len(row) > 1 and not "".join(row[1:]).strip()
    is_remark = row[0].startswith("#") or len(row[0].split()) > 3 or ":" in row[0]
    return bool(numeric) and (_is_summary(row) or (alone and is_remark))


def _find_start(rows: list[list[str]], numeric: list[int], header: bool | None) -> tuple[int, int | None]:
    """The first data row, and the row of names if there is one."""

    def is_full(row: list[str]) -> bool:
        filled = sum(bool(cell.strip()) for cell in row)
        return (2 * filled > len(row) or (len(row) == 2 and not row[0].strip())) and not row[0].startswith("# ")

    def is_data(row: list[str]) -> bool:
        cells = [row[column].strip() for column in numeric]
        if all(cell.casefold() in _MISSING for cell in cells):
            return any(cells)
        return any(map(looks_numeric, cells)) and (2 * sum(map(looks_numeric, cells)) >= sum(map(bool, cells)))

    full = next((index for index, row in enumerate(rows) if is_full(row)), 0)
    if not numeric:
        is_names = header if header is not None else rows[full] not in rows[full + 1 :]
        return full + is_names, full if is_names else None
    first = next(
        (index for index, row in enumerate(rows) if is_data(row) and (index >= full or looks_numeric(row[0]))),
        len(rows),
    )
    if header is False:
        return min(first, full), None
    if full < first:
        return first, full if len(rows[0]) > 1 else first - 1
    if header or _names_are_numbers(rows[first:], numeric):
        return first + 1, first
    return first, None


def _names_are_numbers(rows: list[list[str]], numeric: list[int]) -> bool:
    """Whether a first row that holds numbers is a header, as in 0,1,2 from pandas or a run of years."""
    top = [cell.strip() for cell in rows[0]]
    texts = [column for column in numeric if not looks_numeric(top[column])]
    if texts == [0] and not top[0] and len(top) > 1:
        return True
    if not top[0] and len(rows) > 1 and all(row[0].strip() for row in rows[1:]):
        return True
    steps = [top[column] for column in numeric if column not in texts]
    if len(steps) < 2 or not all(step.isdecimal() for step in steps) or len(rows) == len(numeric):
        return False
    if set(np.diff([int(step) for step in steps])) != {1} or (len(steps) == 2 and steps[0] != "0"):
        return False
    like_the_rest = all(row[column].strip().isdecimal() for row in rows[1:] for column in numeric)
    usual_start = int(steps[0]) <= 1 or 1900 < int(steps[0]) < 2100
    if usual_start and (len(rows) == len(numeric) + 1 or not like_the_rest):
        raise InputError(
            f"The first row ({', '.join(top[:4])}) could be column names or a point. Say --header or --no-header."
        )
    return False
