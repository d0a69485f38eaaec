"""Names and numbers as a reader sees them."""


def short(value: object, limit: int = 40) -> str:
    """A user's text on one line, without the control characters that XML forbids."""
    text = str(value)
    if len(text) > limit:  # long names tend to differ at one end or the other
        tail = limit // 3
        text = f"{text[: limit - tail - 1]}…{text[-tail:]}"
    return "".join(character if character.isprintable() else " " for character in text)


def percent(share: float) -> str:
    """Never rounded to all or nothing, unless it is."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{round(share * 100, 1):g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
