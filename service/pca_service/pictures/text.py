"""Names and numbers as a reader sees them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

_DIGITS = "0123456789"


def short(value: object, limit: int = 40) -> str:
    """A user's text on one line, without the control characters that XML forbids."""
    return "".join(character if character.isprintable() else " " for character in _ends(str(value), limit))


def short_names(names: Sequence[str], shown: Iterable[int], limit: int = 40) -> list[str]:
    """The names at these positions, shortened so that none could be taken for another of `names`."""
    alike = defaultdict(list)
    for name in names:
        alike[_ends(name, limit)].append(name)
    shortened = {name: text for group in alike.values() if len(group) > 1 for name, text in _apart(group, limit)}
    texts = [shortened.get(name) or _ends(name, limit) for name in names]
    uses = Counter(texts)
    # The last resort is a feature's number, as in x1, x2.
    return [short(texts[i], limit) + (f" #{i + 1}" if uses[texts[i]] > 1 else "") for i in shown]


def _ends(text: str, limit: int) -> str:
    """Long names tend to differ at one end or the other."""
    tail = limit // 3
    return text if len(text) <= limit else f"{text[: limit - tail - 1]}…{text[len(text) - tail :]}"


def _apart(names: list[str], limit: int) -> Iterable[tuple[str, str]]:
    """Names with the same ends keep the stretch in which they differ, with its numbers whole."""
    head = _common_start(names).rstrip(_DIGITS)
    tail = _common_start([name[len(head) :][::-1] for name in names])[::-1].lstrip(_DIGITS)
    for name in names:
        middle = _ends(name[len(head) : len(name) - len(tail)], limit - 4)
        room = limit - len(middle) - 2
        end = tail[max(0, len(tail) - room // 2) :].lstrip("_-. ")
        yield name, f"{head[: room - len(end)]}…{middle}…{end}"


def _common_start(texts: list[str]) -> str:
    return "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(min(texts), max(texts), strict=False)))


def percent(share: float) -> str:
    """Never rounded to all or nothing, unless it is."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{round(share * 100, 1):g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
