"""What the mathematics can refuse."""


class PcaError(ValueError):
    """The message says what was wrong and what to try."""


class InvalidData(PcaError):
    """The numbers cannot be analysed."""


class InvalidOption(PcaError):
    """A setting is out of range, or does not apply to this model."""


class Truncated(InvalidOption):
    """The model holds only its leading components, and more is needed. The arguments say for what, and what to do."""

    FIT_MORE = "Fit it with a larger max_components, or with every component."

    def __init__(self, purpose: str, remedy: str = "Fit every component, not just the leading ones.") -> None:
        super().__init__(purpose, remedy)

    def __str__(self) -> str:
        return f"The model is truncated, and holds too little for {self.args[0]}. {self.args[1]}"


class Imported(InvalidOption):
    """The model was fitted elsewhere, and its arrays tell too little of its rows. The argument says for what."""

    def __str__(self) -> str:
        return f"The model was imported as arrays, and holds too little for {self.args[0]}. Fit its rows here instead."
