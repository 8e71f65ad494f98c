"""Streams of independent records with several fields."""

import numpy as np

from streamdetect.synthetic.stream import Stream, clock, scattered

_FIELDS = 5
_CORRELATION = 0.8

# A service, its share of the traffic, its protocol, and the logarithms of its typical seconds and bytes.
_SERVICES = (
    ("web", 0.55, "tcp", -1.5, 9.0),
    ("dns", 0.25, "udp", -4.5, 4.5),
    ("mail", 0.15, "tcp", 0.5, 10.5),
    ("backup", 0.05, "tcp", 4.0, 15.0),
)


def contaminated(rows: int, random: np.random.Generator) -> Stream:
    """Five correlated fields. In 1% of the records one field is far out, or the fields break their correlation."""
    shared = np.sqrt(_CORRELATION) * random.normal(size=(rows, 1))
    values = shared + np.sqrt(1 - _CORRELATION) * random.normal(size=(rows, _FIELDS))
    anomalies = scattered(rows, 0.01, random)
    spikes, breaks = anomalies[::2], anomalies[1::2]
    values[spikes, random.integers(_FIELDS, size=len(spikes))] += random.choice([-8, 8], len(spikes))
    signs = random.permuted(np.tile([1, 1, 0, -1, -1], (len(breaks), 1)), axis=1)
    values[breaks] = signs * random.uniform(1.6, 2.2, signs.shape)  # each value is ordinary on its own
    fields = {f"x{column + 1}": values[:, column].round(4) for column in range(_FIELDS)}
    return Stream({"time": clock(rows), **fields}, anomalies)


def mixed(rows: int, random: np.random.Generator) -> Stream:
    """Connections with categories and numbers. In 0.5%, the protocol or the numbers are another service's."""
    names, shares, protocols, seconds, sizes = map(np.array, zip(*_SERVICES, strict=True))
    service = random.choice(len(names), rows, p=shares)
    anomalies = scattered(rows, 0.005, random)
    swapped, disguised = anomalies[::2], anomalies[1::2]
    protocol = protocols[service]
    protocol[swapped] = np.where(protocol[swapped] == "tcp", "udp", "tcp")
    behaves_as = service.copy()
    behaves_as[disguised] = np.where(names[service[disguised]] == "backup", 1, 3)
    columns = {
        "time": clock(rows, 1),
        "service": names[service],
        "protocol": protocol,
        "log_seconds": random.normal(seconds[behaves_as], 0.5).round(4),
        "log_bytes": random.normal(sizes[behaves_as], 0.5).round(4),
    }
    return Stream(columns, anomalies)
