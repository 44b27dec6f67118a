"""Amounts are whole cents everywhere but on the screen and in CSV."""

import re


def parse(text):
    if not re.fullmatch(r"-?\d+(\.\d{1,2})?", text):
        raise ValueError(f"not an amount: {text!r}")
    whole, _, fraction = text.partition(".")
    return int(whole + fraction.ljust(2, "0"))


def show(amount):
    whole, fraction = divmod(abs(amount), 100)
    return f"{'-' if amount < 0 else ''}{whole}.{fraction:02}"
