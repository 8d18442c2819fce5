"""The PyTorch configurations that a benchmark tries. A variant's name joins its options by "+"."""

from typing import NamedTuple

PLAIN = "plain"
# A variant has one of the first three options.
OPTIONS = (PLAIN, "float32", "bf16", "compiled", "graphed", "stacked")


class Variant(NamedTuple):
    """A PyTorch configuration.

    Attributes:
        tuned: Uses channels-last layout, folded batch norms and a fused optimizer. It is true for
            every variant but "plain".
        bf16: Computes in bfloat16.
        compiled: Uses `torch.compile`.
        graphed: Replays a CUDA graph.
        stacked: Runs all heads or columns as one wide network.
    """

    tuned: bool
    bf16: bool
    compiled: bool
    graphed: bool
    stacked: bool


def parse_variant(name: str) -> Variant:
    """Parse a name such as "bf16+compiled".

    Raises:
        ValueError: If `name` has an unknown option.
    """
    options = name.split("+")
    if not set(options) <= set(OPTIONS):
        raise ValueError(f"A variant must join some of {', '.join(OPTIONS)} by '+'; got {name!r}.")
    return Variant(PLAIN not in options, *(option in options for option in OPTIONS[2:]))
