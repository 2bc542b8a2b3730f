"""Argument types that the commands share."""

import argparse
import re


def count(text: str) -> int:
    """Read a positive integer, such as 500, 20k or 50M."""
    match = re.fullmatch(r"([1-9]\d*)([km]?)", text.lower().replace("_", ""))
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count such as 500, 20k or 50M")
    return int(match[1]) * {"": 1, "k": 10**3, "m": 10**6}[match[2]]
