"""Time several functions against each other."""

import statistics
import timeit
from collections.abc import Callable, Iterable, Sequence


def measure_latencies_ms(rounds: Iterable[Sequence[Callable[[], object]]]) -> list[float]:
    """Return the median latency of the n-th function of `rounds`. Interleaving makes system load affect all equally."""
    seconds_per_round = [[timeit.timeit(function, number=1) for function in functions] for functions in rounds]
    return [1000 * statistics.median(seconds) for seconds in zip(*seconds_per_round, strict=True)]
