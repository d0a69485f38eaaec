"""The options that a refusal's `detail` advises, in a form that a program can offer to its user."""

from pydantic import BaseModel

Setting = bool | int | str | list[str]


class Suggestion(BaseModel):
    """One way to settle a refusal: send the request again with this option."""

    option: str
    value: Setting


def suggest(option: str, *values: Setting) -> list[Suggestion]:
    return [Suggestion(option=option, value=value) for value in values]
