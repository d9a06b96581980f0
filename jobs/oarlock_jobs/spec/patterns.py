"""The patterns that find a script's figures in what it prints. They are only compiled here, and never run."""

import re
from collections.abc import Mapping

MOST_PATTERNS, LONGEST_PATTERN, LONGEST_NAME = 32, 500, 80


def check_patterns(patterns: Mapping[str, str]) -> None:
    if not isinstance(patterns, Mapping) or not all(
        isinstance(text, str) for pair in patterns.items() for text in pair
    ):
        raise TypeError("A script's metrics must be a dict of regular expressions, as strings, by name.")
    if len(patterns) > MOST_PATTERNS:
        raise ValueError(f"A script can have {MOST_PATTERNS} metrics with patterns, not {len(patterns)}.")
    for name, pattern in patterns.items():
        if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
            raise ValueError(f"A metric's name has 1 to {LONGEST_NAME} printable characters, unlike {name[:100]!r}.")
        if len(pattern) > LONGEST_PATTERN:
            raise ValueError(f"The pattern of the metric {name!r} has over {LONGEST_PATTERN} characters.")
        try:
            group = value_group(re.compile(pattern))
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"The pattern of the metric {name!r} is no regular expression: {error}.") from None
        if group is None:
            raise ValueError(f"The pattern of the metric {name!r} needs a group around its number, as in loss=(\\S+).")


def value_group(pattern: re.Pattern[str]) -> int | None:
    """The one called "value", or else the first that is not called "step"."""
    others = (group for group in range(1, pattern.groups + 1) if group != pattern.groupindex.get("step"))
    return pattern.groupindex.get("value") or next(others, None)
