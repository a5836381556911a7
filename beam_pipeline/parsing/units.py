"""Currencies and the percent sign, before or after a number."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing import cells
from recordmill_core import arrays

PERCENT = "%"
WITH_DECIMAL_POINTS = ("$", "US$", "USD", "£", "GBP", "¥", "JPY", "CNY", "₹", "INR")
# Any three capitals would make numbers of codes such as ABC123.
_CODES = (
    "AED ARS AUD BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR JPY KES KRW MXN MYR NGN NOK NZD PHP "
    "PKR PLN RMB RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR"
)
_ANY = rf"[A-Z]{{0,3}}\p{{Sc}}|%|{_CODES.replace(' ', '|')}|kr\.?|zł|Kč|Ft|Rs\.?"
_SPACES = r"[\s\x{a0}\x{202f}]*"
_AMOUNT = r"[-+−(]?[\d.,'’\s\x{a0}\x{202f}]*\d[\d.,]*[-)]?"


def _beside_number(unit: str) -> str:
    """Excel writes an amount of nothing as a dash."""
    return rf"^[-+−(]?{_SPACES}{unit}{_SPACES}(?:{_AMOUNT}|-)$|^(?:{_AMOUNT}|-){_SPACES}{unit}[-)]?$"


def units_of(text: pa.Array) -> pa.Array:
    """Returns the unit in each trimmed cell that is a number with one, and null for the others."""
    amounts = arrays.blank(text, ~cells.matches(text, _beside_number(f"(?:{_ANY})")))
    return pc.struct_field(pc.extract_regex(amounts, f"(?P<unit>{_ANY})"), 0)


def without(text: pa.Array, unit: str) -> tuple[pa.Array, np.ndarray]:
    """Takes one unit off the trimmed cells that are a number with it, and marks those."""
    has_unit = cells.matches(text, _beside_number(re.escape(unit)))
    if not has_unit.any():
        return text, has_unit
    amounts = pc.utf8_trim_whitespace(pc.replace_substring(text, unit, ""))
    if cells.holds(amounts, " ") or not pc.all(pc.string_is_ascii(amounts)).as_py():
        amounts = pc.replace_substring_regex(amounts, rf"^([-+−(]){_SPACES}|{_SPACES}([-)])$", r"\1\2")
    return pc.if_else(has_unit, pc.if_else(pc.equal(amounts, "-"), "0", amounts), text), has_unit
