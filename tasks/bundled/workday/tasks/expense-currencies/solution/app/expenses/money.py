"""Amounts are whole numbers of a currency's smallest unit everywhere but on the screen and in CSV."""

import re
from decimal import Decimal

HOME = "EUR"
DECIMALS = {"EUR": 2, "GBP": 2, "USD": 2, "JPY": 0}


def parse_currency(text):
    if text.upper() not in DECIMALS:
        raise ValueError(f"not a currency that we accept: {text!r}")
    return text.upper()


def parse(text, currency=HOME):
    whole, _, fraction = text.partition(".")
    if not re.fullmatch(r"-?\d+(\.\d+)?", text) or len(fraction) > DECIMALS[currency]:
        raise ValueError(f"not an amount in {currency}: {text!r}")
    return int(whole + fraction.ljust(DECIMALS[currency], "0"))


def show(amount, currency=HOME):
    return str(Decimal(amount).scaleb(-DECIMALS[currency]))


def show_with_code(amount, currency):
    return f"{show(amount, currency)} {currency}"
