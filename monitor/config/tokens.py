"""The rule for a token that protects a port off loopback."""

from monitor.domain.errors import MonitorError

MIN_TOKEN_LENGTH = 16
_MIN_DISTINCT_CHARACTERS = 6
_GUESSABLE_FRAGMENTS = ("password", "changeme", "12345678", "abcdefgh", "qwerty")


def validate_token_strength(variable_name: str, token: str) -> None:
    """Raise `MonitorError` if `token` is short, repetitive or mostly a well-known string."""
    remainder = token.lower()
    for fragment in _GUESSABLE_FRAGMENTS:
        remainder = remainder.replace(fragment, "")
    is_repetition = token in (token + token)[1:-1]
    if (
        len(token) < MIN_TOKEN_LENGTH
        or len(remainder) < MIN_TOKEN_LENGTH * 3 // 4
        or len(set(token)) < _MIN_DISTINCT_CHARACTERS
        or (is_repetition and len(token) < 2 * MIN_TOKEN_LENGTH)
    ):
        raise MonitorError(
            f"{variable_name} is easy to guess, and its port is open to other hosts. Set it to at "
            f"least {MIN_TOKEN_LENGTH} random characters (`openssl rand -hex 32`)."
        )
