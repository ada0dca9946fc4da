"""Detection of credentials by their format, or by their position in a URL or a command line."""

import re
from collections.abc import Iterator

from monitor.transcripts.redaction.view import SensitiveMatch, TextView

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[A-Za-z0-9+/=\s\\:,]|-(?!----))*+(?:-----END [A-Z0-9 ]{0,40}-----)?"
)
_LONG_WORD = re.compile(r"[A-Za-z0-9_.~+/=-]{20,}")
_TOKEN = re.compile(
    r"""(?<![A-Za-z0-9])(?:
      eyJ[\w-]{8,}+(?:\.[\w-]++){0,4}
    | (?:sk-|[sr]k_(?:live|test)_|whsec_|lsv2_|ls__|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-
        |hf_|npm_|pypi-|gsk_|xai-|pplx-|shpat_|dop_v1_|GOCSPX-|AIza|ya29\.)
      (?=[\w-]{0,60}[A-Z0-9]|[a-z]{20})[\w-]{16,}+
    | SG\.[\w-]{16,64}+\.[\w-]{16,}+
    | (?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])
    | (?<=slack\.com/services/)[\w/]{20,}+
    )""",
    re.VERBOSE | re.ASCII,
)
_URL_PASSWORD = re.compile(r"://[^\s:/@\[]{0,128}+:([^\s/\"]{1,256})@(?=[\w\[])")
_URL = re.compile(r"(?:://|www\.|\.[a-z]{2,6}(?=/))[^\s\"'<>\\)\]]++")
_SIGN_IN_WORD = re.compile(
    r"reset|recover|forgot|passw|verif|confirm|activat|magic|invit|log-?in|sign-?in|auth|token|otp"
    r"|unlock|restablec|recuper|redefin|senha|contrasena|reinitialis|zuruck|reimpost|重置|再設定"
)
_URL_PART = re.compile(r"(?:[?&#;](?P<key>[\w.-]{1,40})=|[/#?])(?P<value>[^/?&#;]++)")
_PUBLIC_PARAMETER = re.compile(
    r"utm_\w+|lang|locale|mode|next|redirect\w*|return\w*|continue\w*|client_id|error\w*"
    r"|(?:order|ticket|booking|invoice|case|product|article)\w*"
)
_PUBLIC_PATH = re.compile(r"/(?:articles?|orders?|tickets?|kb|docs?|help|products?|bookings?)/")
_SLUG = re.compile(r"(?:[0-9]+[-_.])?[A-Za-z][a-z]*+(?:[-_.+][A-Za-z][a-z]*+)*+(?:[-_.][0-9]+)?")

_ARGUMENT = r"""(?:\\*+"([^"\\\n]{1,256})|'([^'\n]{1,256})'|([^\s"'\\$<-][^\s"'\\`]*+))"""
_COMMAND_PATTERNS = (
    r"""(?<!\S)(?:-u|-U|--user|--proxy-user|--auth|-a)[ =]?"""
    r"""(?:\\*+"[^\s:"]{1,64}:([^"\\\n]{1,256})"""
    r"""|'[^\s:']{1,64}:([^'\n]{1,256})'"""
    r"""|[\w.@-]{1,64}:(?![0-9]{1,4}\s|//)([^\s"'\\`$][^\s"'\\`]*+))""",
    rf"--[a-z-]{{0,20}}(?:password|passwd|pass|pwd|token|secret|api-?key|passphrase) {_ARGUMENT}",
    rf"(?<!\S)-(?i:password|storepass|keypass|pass|pw) {_ARGUMENT}",
    rf"\b(?:mysql\w*|mariadb|7z|unrar)\b[^\n]{{0,120}}? -p{_ARGUMENT}",
    rf"\b(?:sshpass|mongo\w*|(?:docker|podman|az|oc|cf|helm registry) login)\b[^\n]{{0,120}}? -p ?"
    rf"{_ARGUMENT}",
    rf"\bredis-cli\b[^\n]{{0,120}}? -a {_ARGUMENT}",
    rf"\b(?:sqlcmd|bcp|zip|unzip|ipmitool)\b[^\n]{{0,120}}? -P ?{_ARGUMENT}",
    rf"\bldap\w+\b[^\n]{{0,120}}? -w {_ARGUMENT}",
    rf"/user:\S{{1,80}} (?!/){_ARGUMENT}",
    rf"(?:(?i:identified by)|ConvertTo-SecureString) (?=\\*[\"']){_ARGUMENT}",
)
_COMMAND = re.compile("|".join(_COMMAND_PATTERNS))
_HEADER = re.compile(
    r"""(?:authorization\\*+["']?[ ]?[:=][ ]?\\*+["']?(?:basic|bearer|token|digest|apikey)|\bbearer)
      [ ](?=[a-z._~+/-]{0,64}+[0-9=]|[\w.~+/-]{12})([\w.~+/=-]{6,}+)
    | cookie:[ ]?([\w.-]{1,64}=[^\s;"'\\]*+(?:;[ ]?[\w.-]{1,64}=[^\s;"'\\]*+)*+)""",
    re.VERBOSE,
)


def find_tokens(view: TextView) -> Iterator[SensitiveMatch]:
    """Find JSON Web Tokens, and API keys with a known vendor prefix."""
    for word in _LONG_WORD.finditer(view.text):
        for match in _TOKEN.finditer(view.text, *word.span()):
            yield view.build_match(*match.span(), "secret")


def find_private_keys(view: TextView) -> Iterator[SensitiveMatch]:
    """Find PEM private keys, including those without an END line."""
    for match in _PRIVATE_KEY.finditer(view.text):
        yield SensitiveMatch(*match.span(), "secret", "".join(match[0].split()))


def find_url_secrets(view: TextView) -> Iterator[SensitiveMatch]:
    """Find the password in `scheme://user:password@host`, and the token of a sign-in link."""
    for match in _URL_PASSWORD.finditer(view.text):
        yield view.build_match(*match.span(1), "secret")
    for url in _URL.finditer(view.folded):
        start, end = url.start() + 3, url.start() + len(url[0].rstrip(".,;!?*`"))
        is_sign_in_url = bool(_SIGN_IN_WORD.search(url[0]))
        if not is_sign_in_url and not _SIGN_IN_WORD.search(
            view.folded, max(0, start - 60), end + 40
        ):
            continue
        is_public_path = _PUBLIC_PATH.search(url[0])
        for part in _URL_PART.finditer(view.text, start, end):
            key, value = part["key"], part["value"]
            if _PUBLIC_PARAMETER.fullmatch(key) if key else is_public_path:
                continue
            is_token = len(value) >= (6 if key else 8) and not _SLUG.fullmatch(value)
            if is_token and "%40" not in value and "@" not in value:
                yield view.build_match(*part.span("value"), "secret")


def find_command_secrets(view: TextView) -> Iterator[SensitiveMatch]:
    """Find the passwords in command lines, such as `curl -u admin:secret`."""
    for match in _COMMAND.finditer(view.text):
        yield view.build_match(*match.span(match.lastindex or 0), "secret")


def find_header_secrets(view: TextView) -> Iterator[SensitiveMatch]:
    """Find the values of `Authorization` and `Cookie` headers."""
    for match in _HEADER.finditer(view.folded):
        start, end = match.span(match.lastindex or 0)
        value = view.text[start:end].rstrip(".")
        if not (value.isalpha() and value.islower() and len(value) < 20):
            yield view.build_match(start, start + len(value), "secret")
