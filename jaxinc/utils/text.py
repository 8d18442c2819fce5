"""Normalization of class names, and escaping of user-supplied text for output."""

import re
import unicodedata
from collections.abc import Iterable

# Spreadsheets evaluate a cell with such a prefix as a formula, unless an apostrophe precedes it.
_FORMULA_PATTERN = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
# Control characters, lone surrogates, line separators, and bidirectional overrides.
_UNPRINTABLE_PATTERN = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def normalize_class_name(name: str) -> str:
    """Strip whitespace and apply NFC, since macOS and Linux encode accented names differently."""
    return unicodedata.normalize("NFC", name).strip()


def normalize_label(label: str) -> str:
    """Return a key that is equal for labels that differ only in case, spacing or number format.

    Example:
        >>> [normalize_label(label) for label in ("Cat", "01", "1.0", "Type 007", "100", "1.05")]
        ['cat', '1', '1', 'type 7', '100', '1.05']
    """
    words = unicodedata.normalize("NFKC", label).casefold().split()
    key = re.sub(r"(?<![\d.])0+(?=\d)", "", " ".join(words))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", key)


def index_by_normalized_name(class_names: Iterable[str]) -> dict[str, str]:
    """Map the normalized form of each class name to its original spelling."""
    return {normalize_class_name(name): name for name in class_names}


def escape_unprintable(text: str) -> str:
    """Replace the characters that could control a terminal with backslash escapes."""
    return _UNPRINTABLE_PATTERN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_csv_cell(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if _FORMULA_PATTERN.match(text) else text


def unescape_csv_cell(cell: str) -> str:
    """Invert `escape_csv_cell`."""
    return cell.removeprefix("'") if _FORMULA_PATTERN.match(cell) else cell


def format_count(number: int, noun: str) -> str:
    """Format `number`, followed by the singular or plural of `noun`.

    Example:
        >>> format_count(1, "class"), format_count(2, "class"), format_count(1000, "image")
        ('1 class', '2 classes', '1,000 images')
    """
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"
