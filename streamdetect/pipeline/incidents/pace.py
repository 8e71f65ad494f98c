"""How long a source may be quiet: the rule that keys and single sensors share."""

from streamdetect.kernels import helper

GAPS_TO_LEARN = 5
PATIENCE = 4.0  # times the longest usual gap
MARGIN = 1.5  # on a silence that feedback has called normal
_MEMORY = 100.0  # a long gap is forgotten over about this many times its length


@helper
def longest_gap(longest: float, gap: float, seen: int, least_silence: float) -> float:
    """The longest usual gap, after one more."""
    if seen >= GAPS_TO_LEARN:  # an outage must not teach us to sit through the next one
        gap = min(gap, max(PATIENCE * longest, least_silence))
    return max(gap, longest - gap / _MEMORY)
