"""Messages name options as flags. A caller in Python gets them as keyword arguments."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_a_command = ContextVar("is_a_command", default=False)

_KEYWORDS = {"direction": "directions", "corruption": "corruptions", "tap": "taps", "model": "name"}
_WORDS = "none|strong|always|cpu|pool|logit|std|all|data|mfgm|huggingface|onnx|timm|torch"
# Besides those words, a value is what no word of a sentence looks like: `net.py:Net`, `resnet18`.
_VALUES = rf"\w+(?:[./:=_-]\w+)+|\w*\d\w*|{_WORDS}"
_COMMAND_OR_FLAG = re.compile(
    r"`rayprobe [^`]*`"
    r"|`--(?P<quoted>[a-z][a-z-]*) (?P<its_value>[^` ]+)`"
    rf"|(?<![^\s`(])--(?P<bare>[a-z][a-z-]*)(?: (?:(?P<value>{_VALUES})|[A-Z]{{3,}})\b)?"
)


@contextmanager
def on_the_command_line() -> Iterator[None]:
    token = _is_a_command.set(True)
    try:
        yield
    finally:
        _is_a_command.reset(token)


def for_the_caller(message: str) -> str:
    """`--attack strong` becomes `attack="strong"`, and `--no-clip` becomes `clip=False`."""
    if _is_a_command.get():
        return message
    return _COMMAND_OR_FLAG.sub(_as_a_keyword, message)


def _as_a_keyword(found: re.Match[str]) -> str:
    flag = found["quoted"] or found["bare"]
    if flag is None:
        return found[0]
    keyword = _KEYWORDS.get(flag, flag.replace("-", "_"))
    if keyword.startswith("no_"):
        return f"{keyword.removeprefix('no_')}=False"
    value = found["its_value"] or found["value"]
    if value is None:
        return f"{keyword}=…"
    if value.replace(".", "").isdecimal():
        return f"{keyword}={value}"
    return f'{keyword}="{value}"'
