"""What the mathematics can refuse."""


class PcaError(ValueError):
    """The message says what was wrong and what to try."""


class InvalidData(PcaError):
    """The numbers cannot be analysed."""


class InvalidOption(PcaError):
    """A setting is out of range, or does not apply to this model."""
