"""What a pipeline knows of its stream as a whole.

Users' pickled river estimators name this module, so it stays here.
"""

import msgspec


class Progress(msgspec.Struct, frozen=True):
    """With the keys' snapshots, this is all of the state."""

    records: int = 0
    fields: tuple[str, ...] = ()
    present: tuple[int, ...] = ()  # values, by field
    late: int = 0
    invalid: int = 0
    unreadable: int = 0
    unscored: int = 0
    counted_from: int = 0  # the counts leave out earlier records, which had expired when the models were rebuilt
    paused: int = 0
    untimed: int = 0
    retired: int = 0  # keys
    retired_at: int = 0  # the seq before which keys were last retired
    swept: int | None = None  # the record time at which a pipeline that retires keys by itself last looked for some
