"""Jitted reading of tokens in text that ends with a newline. No function here moves past a newline.

A function that reads a number returns it with the position after it, which is FAILED if there is no such number.
Given FAILED as its position, it fails too, so a caller may read several and check once.
"""

import numpy as np

from tracekit.support.hashes import FNV_PRIME
from tracekit.support.jit import inlined, low_product, signed, unsigned, word_at

FAILED = -1
NEWLINE, SPACE, TAB, RETURN = b"\n \t\r"
ZERO, NINE, MINUS, PLUS, COMMA, LOWER_A, LOWER_X, LOWER_Z = b"09-+,axz"
LOWER = 0x20  # or-ed into a letter, makes it lower case

_HEX_DIGITS = np.array([int(chr(c), 16) if chr(c) in "0123456789abcdefABCDEF" else -1 for c in range(256)], np.int8)
_MOST_DECIMAL = (1 << 63) - 1


def word(text: str) -> np.ndarray:
    """A lower-case constant for `after_word`."""
    return np.frombuffer(text.encode(), np.uint8)


@inlined
def at(text: np.ndarray, position: int) -> int:
    return signed(text[unsigned(position)])


@inlined
def eight_bytes(text: np.ndarray, position: int) -> int:
    """As one number, in one load. Unlike the rest, it does not stop at a newline: the caller checks the length."""
    at(text, position + 7)  # for runs with bounds checks, which `word_at` lacks; otherwise it compiles to nothing
    return word_at(text, position)


@inlined
def is_digit(letter: int) -> bool:
    return unsigned(letter - ZERO) < unsigned(10)


@inlined
def is_letter(letter: int) -> bool:
    return unsigned((letter | LOWER) - LOWER_A) < unsigned(26)


@inlined
def hex_digit(letter: int) -> int:
    """Its value, or -1."""
    return signed(_HEX_DIGITS[unsigned(letter)])


@inlined
def _is_blank(letter: int) -> bool:
    return (letter == SPACE) | (letter == RETURN) | (letter == TAB)


@inlined
def skip_blanks(text: np.ndarray, position: int) -> int:
    while _is_blank(at(text, position)):
        position += 1
    return position


@inlined
def token_end(text: np.ndarray, position: int) -> int:
    while at(text, position) > SPACE:
        position += 1
    return position


@inlined
def line_end(text: np.ndarray, position: int) -> int:
    while at(text, position) != NEWLINE:
        position += 1
    return position


@inlined
def next_token(text: np.ndarray, position: int) -> int:
    """From the end of a token to the start of the next; fails if the token goes on."""
    if position == FAILED or at(text, position) > SPACE:
        return FAILED
    return skip_blanks(text, position)


@inlined
def after_word(text: np.ndarray, position: int, letters: np.ndarray) -> int:
    """The position after `letters`, if they stand here in either case."""
    for k in range(len(letters)):
        letter = at(text, position + k)
        if (letter | LOWER if is_letter(letter) else letter) != letters[k]:
            return FAILED
    return position + len(letters)


@inlined
def has_hex_prefix(text: np.ndarray, position: int) -> bool:
    return position != FAILED and at(text, position) == ZERO and at(text, position + 1) | LOWER == LOWER_X


@inlined
def hexadecimal(text: np.ndarray, position: int) -> tuple[int, int]:
    """With or without 0x. Values from 2^63 come back negative."""
    if position == FAILED:
        return 0, FAILED
    start = position + 2 if has_hex_prefix(text, position) else position
    value, end = 0, start
    while hex_digit(at(text, end)) >= 0:
        value = value << 4 | hex_digit(at(text, end))
        end += 1
    return value, end if 0 < end - start <= 16 else FAILED


@inlined
def decimal(text: np.ndarray, position: int) -> tuple[int, int]:
    if position == FAILED:
        return 0, FAILED
    negative = at(text, position) == MINUS
    start = position + negative
    value, end = unsigned(0), start
    while is_digit(at(text, end)):
        value = value * unsigned(10) + unsigned(at(text, end) - ZERO)
        end += 1
    if not 0 < end - start <= 19 or value > unsigned(_MOST_DECIMAL):
        return 0, FAILED
    return -signed(value) if negative else signed(value), end


@inlined
def number(text: np.ndarray, position: int) -> tuple[int, int]:
    """Hexadecimal with 0x, else decimal."""
    return hexadecimal(text, position) if has_hex_prefix(text, position) else decimal(text, position)


@inlined
def hex_token(text: np.ndarray, position: int) -> tuple[int, int]:
    value, end = hexadecimal(text, position)
    return value, next_token(text, end)


@inlined
def decimal_token(text: np.ndarray, position: int) -> tuple[int, int]:
    value, end = decimal(text, position)
    return value, next_token(text, end)


@inlined
def triple(text: np.ndarray, position: int) -> tuple[int, int, int, int]:
    """x,y,z"""
    x, position = decimal(text, position)
    y, position = decimal(text, _after_comma(text, position))
    z, position = decimal(text, _after_comma(text, position))
    return x, y, z, position


@inlined
def _after_comma(text: np.ndarray, position: int) -> int:
    if position == FAILED or at(text, position) != COMMA:
        return FAILED
    return skip_blanks(text, position + 1)


@inlined
def token_key(text: np.ndarray, position: int) -> tuple[int, int]:
    """A 64-bit hash of the token here, and its end."""
    key = FNV_PRIME
    while at(text, position) > SPACE:
        key = low_product(key ^ at(text, position), FNV_PRIME)
        position += 1
    return key, position
