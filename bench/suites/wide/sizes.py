"""The two sizes of a measure."""


def sized(size: str, small: int, label: str) -> tuple[int, str]:
    """The amount for this size, and the label with both amounts in the place of its `{}`."""
    return small * {"small": 1, "large": 10}[size], label.format(f"{small:,} / {small * 10:,}")
