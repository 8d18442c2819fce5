"""Decoding the text of a label table, whose encoding is usually not declared."""

import contextlib
import re
from pathlib import Path

import charset_normalizer

from jaxinc.utils.errors import InputError

_MAX_FILE_BYTES = 200 * 10**6
# The signatures of ZIP (.xlsx, .ods) and of OLE2 (.xls).
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WINDOWS_LATIN_ENCODINGS = ["cp1252", "cp1250", "cp1254", "cp1257"]
# The code pages of DOS and classic Mac OS have their letters in this range.
_DOS_OR_MAC_LETTER = re.compile(rb"[\x80-\xbf]")
_BYTE_ORDER_MARK, _DOS_END_OF_FILE = "\ufeff", "\x1a"


def read_table_text(file: Path, encoding: str | None) -> str:
    """Return the text of `file`, without byte order marks.

    Args:
        file: A delimited text file.
        encoding: The name of a Python codec, or None to detect it.

    Raises:
        InputError: If the file is too large, is a workbook, is invalid in `encoding`, or has an
            ambiguous encoding.
    """
    if file.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(
            f"{file} exceeds the limit of {_MAX_FILE_BYTES // 10**6} MB. Split it into several "
            "tables."
        )
    content = file.read_bytes()
    if content.startswith(_WORKBOOK_SIGNATURES):
        raise InputError(f"{file} is a workbook or an archive. Save it as CSV, or extract it.")
    try:
        decoded = content.decode(encoding) if encoding else _decode_if_unambiguous(content)
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"Cannot decode {file} with encoding={encoding!r} (--encoding): {error}."
        ) from None
    if decoded is None:
        raise InputError(
            f"The text encoding of {file} is ambiguous, so names could be decoded incorrectly. "
            "Save it as CSV in UTF-8, or pass its code page as encoding (--encoding), such as "
            "cp1252 (Western European) or cp1250 (Central European)."
        )
    return decoded.replace(_BYTE_ORDER_MARK, "").rstrip(_DOS_END_OF_FILE)


def _decode_if_unambiguous(content: bytes) -> str | None:
    """Decode Unicode, or text that is identical in every Windows Latin code page.

    A few class names are too little text to identify a code page statistically.
    """
    if b"\0" in content:
        best_match = charset_normalizer.from_bytes(content, cp_isolation=_WIDE_ENCODINGS).best()
        return None if best_match is None else str(best_match)
    with contextlib.suppress(UnicodeError):
        return content.decode()
    decodings = {content.decode(encoding, "replace") for encoding in _WINDOWS_LATIN_ENCODINGS}
    is_unambiguous = len(decodings) == 1 and not _DOS_OR_MAC_LETTER.search(content)
    return decodings.pop() if is_unambiguous else None
