"""Reading the descriptions of fields from Google-style class docstrings."""

import inspect
import re

_ATTRIBUTES_SECTION = re.compile(r"^Attributes:\n((?: {4}.*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^ {4}(\w+): (.*(?:\n {5,}.*)*)", re.MULTILINE)


def read_attribute_descriptions(cls: type) -> dict[str, str]:
    """Return the entries under "Attributes:" in the docstrings of `cls` and its base classes."""
    descriptions: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        for section in _ATTRIBUTES_SECTION.findall(inspect.cleandoc(base.__doc__ or "")):
            descriptions |= {name: " ".join(text.split()) for name, text in _ENTRY.findall(section)}
    return descriptions
