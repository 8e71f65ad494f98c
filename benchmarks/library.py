"""`Pipeline` on its defaults, by batch size, width and number of keys."""

from benchmarks.inputs import HOSTS, Fleet
from benchmarks.measure import SMALL, Round, compare_rounds, fields, interleave, rounds_heading, throughput
from benchmarks.ours import BATCH, WARM_UP, warm_pipeline
from benchmarks.peers import TREES, trees_rounds

_KEYS = 1_000 if SMALL else 100_000
_MANY_KEYS_WARM_UP = 80  # records of each key; scores begin at the 50th
_TARGETS = {100_000: 0.25, 10_000: 0.25, 100: None}  # for many keys, by the size of a table


def main() -> None:
    rounds_heading(f"`Pipeline` on its defaults, {HOSTS} hosts")
    for width in (1, 7, 100):
        _against_trees(width)

    rounds_heading(f"{_KEYS:,} one-field keys interleaved at random")
    figures = interleave(*_by_size(_KEYS, _MANY_KEYS_WARM_UP), *_by_size(1, WARM_UP))
    for (size, target), many, one in zip(_TARGETS.items(), figures, figures[len(_TARGETS) :], strict=False):
        compare_rounds(f"{_KEYS:,} keys, Arrow tables of {size:,}", many, "One key", one, at_least=target)


def _against_trees(width: int) -> None:
    fleet = Fleet(width)
    process = warm_pipeline(fleet).process

    def one_by_one(records: list[dict]) -> None:
        for record in records:
            process(record)

    one_by_one(fleet.dicts(100))  # the first dicts load code that the tables did not need
    process(fleet.dicts(100))
    single, lists, tables, peer = interleave(
        throughput(lambda: fleet.dicts(1_000), one_by_one),
        throughput(lambda: fleet.dicts(100), process),
        throughput(lambda: fleet.table(BATCH), process),
        trees_rounds(width),
    )
    compare_rounds(f"{fields(width)}, one dict a call", single, TREES, peer, at_least=1)
    compare_rounds(f"{fields(width)}, lists of 100 dicts", lists, TREES, peer)
    compare_rounds(f"{fields(width)}, Arrow tables of {BATCH:,}", tables, TREES, peer)


def _by_size(keys: int, warm_up: int) -> list[Round]:
    fleet = Fleet(1, keys)
    process = warm_pipeline(fleet, warm_up).process
    return [throughput(lambda size=size: fleet.table(size), process, 0.15) for size in _TARGETS]


if __name__ == "__main__":
    main()
