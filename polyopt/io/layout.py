"""Where the table lies in a file: the separator, the header, the labels and the rows that are not data.

`table` calls it on the cells of a text file or a sheet.
"""

import csv
import io
import re
from collections import Counter

import numpy as np

from polyopt.errors import InputError
from polyopt.io.cells import is_missing, looks_numeric, tidy

_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|mean|average", re.IGNORECASE)
_NO_UNIT = re.compile(r"[-—]*|units?:?", re.IGNORECASE)
_POINT = re.compile(r"(SRID=\d+; *)?POINT *[ZM]* *\([-+.\de ]*\)", re.IGNORECASE)
_CAPTION_ROWS, _CAPTION_COLUMNS = 10, 2  # how far from the top left a matrix's corner is looked for


def find_separator(text: str) -> str:
    sample = _POINT.sub("point", text[:200_000])  # its spaces and semicolon separate nothing
    return max("\t;,| ", key=lambda candidate: _steadiness(sample, candidate))


def split_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """Each row's cells, with the number of the line on which it ends."""
    *lines, (_, last) = _split(text + "\nend", separator)
    if last != ["end"]:  # else the rest of the file would pass for one cell
        raise InputError(f"Line {lines[-1][0] + 1 if lines else 1} opens a quotation mark that is never closed.")
    return lines


def _split(text: str, separator: str) -> list[tuple[int, list[str]]]:
    if separator == " ":
        text = re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text).replace("\t", " ")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    usual_limit = csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    try:
        return [(reader.line_num, row) for row in reader]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} cannot be read as a table row ({error}).") from error
    finally:
        csv.field_size_limit(usual_limit)


def _steadiness(text: str, separator: str) -> float:
    """The share of rows that have the usual width, in steps so coarse that a title does not count."""
    widths = [len(row) for _, row in _split(text, separator) if any(row)][-200:]
    if not widths:
        return 0.0
    width, count = Counter(reversed(widths)).most_common(1)[0]
    if width == 1:
        return 0.25 if separator == "\t" else 0.0
    return 1.0 if count >= 0.6 * len(widths) else 0.5 * count / len(widths) + 0.26 * (separator != " ")


def find_corner(rows: list[list[str]]) -> tuple[int, int] | None:
    """The row and column of a square matrix's corner: the same labels stand to its right and below it."""
    for top, row in enumerate(rows[:_CAPTION_ROWS]):
        for left, corner in enumerate(row[: _CAPTION_COLUMNS + 1]):
            across = [cell.strip() for cell in row[left + 1 :]]
            down = [below[left].strip() for below in rows[top + 1 : top + 1 + len(across)]]
            are_labels = all(across) and len(set(across)) == len(across) > 1
            if are_labels and not looks_numeric(corner) and sorted(across) == sorted(down):
                return top, left
    return None


def has_side_caption(rows: list[list[str]], top: int, left: int) -> bool:
    """Whether the columns left of a matrix's corner hold one cell at most, such as "From"."""
    return left > 0 and sum(bool(cell.strip()) for row in rows[top:] for cell in row[:left]) <= 1


def heads_labels(names: list[str]) -> bool:
    """Whether these names are a corner label followed by numbers, as over a matrix of numbered places."""
    return len(names) > 2 and not looks_numeric(names[0]) and all(map(looks_numeric, names[1:]))


def is_summary(row: list[str]) -> bool:
    """A total or an average. It counts only as the row's own name, since it may be a brand or a rating too."""
    return any(_SUMMARY.fullmatch(word) for word in [cell.strip(" :*") for cell in row[:3] if cell.strip()][:1])


def find_end(rows: list[list[str]], first: int, numeric: list[int]) -> int:
    """The row after the data. Totals may follow, and remarks: comments or sentences alone in the first cell."""

    def is_alone(row: list[str]) -> bool:
        return len(row) > 1 and not "".join(row[1:]).strip()

    longest_name = max((len(row[0].split()) for row in rows[first:] if not is_alone(row)), default=0)

    def is_remark(text: str) -> bool:
        is_sentence = ":" in text or len(text.split()) > longest_name + 2
        return not is_missing(text) and (text.startswith(("#", "```")) or is_sentence)

    last = len(rows)
    while numeric and last - 1 > first and (is_summary(row := rows[last - 1]) or (is_alone(row) and is_remark(row[0]))):
        last -= 1
    return last


def find_start(rows: list[list[str]], numeric: list[int], header: bool | None) -> tuple[int, int | None]:
    """The first data row, and the row of names if there is one."""

    def is_full(row: list[str]) -> bool:
        filled = sum(bool(cell.strip()) for cell in row)
        return (2 * filled > len(row) or (len(row) == 2 and not row[0].strip())) and not row[0].startswith("# ")

    def is_dashes(row: list[str]) -> bool:
        return all(_NO_UNIT.fullmatch(tidy(cell)) for cell in row)

    def lacks_values(row: list[str]) -> bool:
        return all(is_missing(row[column]) for column in numeric) and not is_dashes(row) and not row[0].startswith("# ")

    def has_point(row: list[str]) -> bool:
        return any(_POINT.fullmatch(cell.strip()) for cell in row)

    def is_data(row: list[str]) -> bool:
        if has_point(row):
            return True
        cells = [row[column].strip() for column in numeric]
        if all(map(is_missing, cells)):
            return any(cells) and not is_dashes(row)
        return any(map(looks_numeric, cells)) and (2 * sum(map(looks_numeric, cells)) >= sum(map(bool, cells)))

    full = next((index for index, row in enumerate(rows) if is_full(row)), 0)
    if not numeric:
        is_names = header if header is not None else rows[full] not in rows[full + 1 :] and not has_point(rows[full])
        return full + is_names, full if is_names else None
    first = next(
        (index for index, row in enumerate(rows) if is_data(row) and (index >= full or looks_numeric(row[0]))),
        len(rows),
    )
    if header is False:
        return min(first, full), None
    if full < first:
        while first - 1 > full and lacks_values(rows[first - 1]):  # a point without coordinates is no units row
            first -= 1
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
    if texts == [0] and heads_labels(top) and not is_missing(top[0]):
        raise _header_or_point(top)
    steps = [top[column] for column in numeric if column not in texts]
    if len(steps) < 2 or not all(step.isdecimal() for step in steps) or len(rows) == len(numeric):
        return False
    if set(np.diff([int(step) for step in steps])) != {1} or (len(steps) == 2 and steps[0] != "0"):
        return False
    like_the_rest = all(row[column].strip().isdecimal() for row in rows[1:] for column in numeric)
    usual_start = int(steps[0]) <= 1 or 1900 < int(steps[0]) < 2100
    if usual_start and (len(rows) == len(numeric) + 1 or not like_the_rest):
        raise _header_or_point(top)
    return False


def _header_or_point(top: list[str]) -> InputError:
    return InputError(
        f"The first row ({', '.join(top[:4])}) could be column names or a point. Say --header or --no-header."
    )
