"""From the bytes of a file to its text.

Every reader of text files calls it to detect the encoding.
"""

from pathlib import Path

from bs4 import UnicodeDammit

from polyopt.errors import InputError


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
