"""A fleet's raw request events, and a machine's separate sensors."""

import numpy as np

from streamdetect.arrays import Array, Floats, Ints
from streamdetect.synthetic.stream import Stream, clock

HOSTS = 40
SLOW_HOST, STARVED_HOST = "web-07", "web-23"
_SPREAD = 0.6  # of the logarithm of latency
_ERROR_RATE = 0.005
_SLOW_FROM = 1.645  # deviations: the slowest twentieth of a slow host's requests take twice as long

MACHINE = "press-1"
DROPPED_SENSOR, PARTED_SENSORS = "oil_pressure", ("bearing_left", "bearing_right")
_DAY = 86_400
_PERIODS = (1, 1, 2, 5, 5, 10, 10, 10, 15, 30, 30, 30, 60, 60, 60, 60, 120, 120, 300, 300, 300, 600, 600, 600, 600)
_WARMING = 180.0  # seconds; the time constant with which readings follow a start or a stop
_LOAD_MEMORY = 600.0  # seconds
_FAULT_LENGTH = 3_600


def requests(rows: int, random: np.random.Generator) -> Stream:
    """Two hours of requests to 40 hosts. Late on, one host's p99 latency doubles, and another's traffic halves."""
    return request_events(random, 0, 7_200, rows, faults_from=6_030)


def request_events(
    random: np.random.Generator, begin: float, seconds: float, rows: int, faults_from: float = np.inf
) -> Stream:
    """`rows` requests from `begin` seconds into the clock. Hosts differ in speed, and have even shares of traffic."""
    moments = np.sort(random.uniform(begin, begin + seconds, rows))
    faulty = moments >= faults_from
    names = np.array([f"web-{host:02}" for host in range(HOSTS)])
    slow, starved = names.searchsorted([SLOW_HOST, STARVED_HOST])
    hosts = random.integers(HOSTS, size=rows)
    turned_away = faulty & (hosts == starved) & (random.random(rows) < 0.5)
    hosts[turned_away] = (starved + random.integers(1, HOSTS, turned_away.sum())) % HOSTS
    surprise = random.normal(size=rows)
    latency = np.linspace(30, 70, HOSTS)[hosts] * np.exp(_SPREAD * surprise)
    latency[faulty & (hosts == slow) & (surprise > _SLOW_FROM)] *= 2
    columns = {
        "time": _times(moments),
        "host": names[hosts],
        "latency_ms": latency.round(2),
        "error": (random.random(rows) < _ERROR_RATE).astype(np.int64),
    }
    return Stream(columns, changes=np.flatnonzero(faulty)[:1])


def plant(rows: int, random: np.random.Generator) -> Stream:
    """A month of 30 sensors on a machine that stops at night. Late on, one drops out, and then a pair parts ways.

    Sensors that are faster than `rows` allows are slowed down.
    """
    days = 30
    starts = _DAY * np.arange(days) + random.uniform(5, 8, days) * 3_600
    stops = _DAY * np.arange(days) + random.uniform(19, 23.5, days) * 3_600
    dropout, parting = (_DAY * day + 13 * 3_600 for day in (days - 4, days - 2))
    names = ["rpm", *PARTED_SENSORS, DROPPED_SENSOR, "vibration", *(f"s{n:02}" for n in range(len(_PERIODS)))]
    periods = _slowed(np.array([1, 5, 10, 30, 0.1, *_PERIODS]), days * _DAY, (stops - starts).sum(), rows)
    grid = np.arange(0, days * _DAY + 10, 10.0)
    load, other_load = (_wander(len(grid), 10 / _LOAD_MEMORY, random) for _ in range(2))
    parts = []
    for sensor, (name, period) in enumerate(zip(names, periods, strict=True)):
        count = int(days * _DAY / period) + 1
        moments = (np.arange(count) + random.uniform(0.4, 0.6, count)) * period
        day = np.minimum(moments // _DAY, days - 1).astype(np.int64)
        running = (starts[day] <= moments) & (moments < stops[day])
        drive = np.interp(moments, grid, load)
        if name == PARTED_SENSORS[1]:
            parted = (parting <= moments) & (moments < parting + _FAULT_LENGTH)
            drive[parted] = -drive[parted]
        elif name not in PARTED_SENSORS:
            drive = np.interp(moments, grid, other_load) * (sensor % 3 == 0)
        warmth = 1 - np.exp(-np.maximum(moments - starts[day], 0) / _WARMING)
        level = 1_450.0 if name == "rpm" else 40.0 + 2 * sensor
        values = level * (running * warmth * (1 + 0.04 * drive) + 0.004 * random.normal(size=count))
        # With the power off, only the tachometer goes on reporting.
        sent = running | (name == "rpm")
        if name == DROPPED_SENSOR:
            sent &= (moments < dropout) | (moments >= dropout + _FAULT_LENGTH)
        parts.append((moments[sent], np.full(sent.sum(), sensor), values[sent]))
    moments, sensors, values = (np.concatenate(part) for part in zip(*parts, strict=True))
    order = moments.argsort(kind="stable")[-rows:]
    moments = moments[order]
    columns = {
        "time": _times(moments),
        "machine": np.full(len(order), MACHINE),
        "sensor": np.array(names)[sensors[order]],
        "value": values[order].round(3),
    }
    faults: Ints = moments.searchsorted([dropout, parting])
    return Stream(columns, changes=np.unique(faults[faults < len(order)]))


def _slowed(periods: Floats, seconds: float, running: float, rows: int) -> Floats:
    """The periods, under the highest floor that leaves a few more readings than `rows`."""
    spans = np.array([seconds, *[running] * (len(periods) - 1)])
    floors = np.geomspace(periods.min(), seconds, 4_000)
    enough = (spans / np.maximum(periods, floors[:, None])).sum(axis=1) >= 1.005 * rows + 10 * rows**0.5
    return periods.clip(float(floors[enough].max(initial=floors[0])))


def _wander(count: int, rate: float, random: np.random.Generator) -> Floats:
    """A smooth random load between -1 and 1."""
    from scipy.signal import lfilter

    walk = lfilter([np.sqrt(2 * rate)], [1, rate - 1], random.normal(size=count))
    return np.asarray(np.tanh(lfilter([0.1], [1, -0.9], walk)))


def _times(seconds: Floats) -> Array:
    times: Array = clock(1)[0] + (seconds * 1_000).astype("timedelta64[ms]")
    return times
