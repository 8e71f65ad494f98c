"""SDEM: a Gaussian mixture fitted by discounted, online expectation-maximisation.

`score_mixture` scores a record and leaves its intermediate results in a `Workspace`, which `hellinger`, `explain` and
`learn_mixture` read.
"""

import math

import numpy as np

from streamdetect.arrays import Array, Floats, Ints, Struct, struct
from streamdetect.detectors.shared.factor import add_outer, finish_solve, is_leading, log_determinant, restrict, whiten
from streamdetect.detectors.shared.screen import (
    FIRST,
    SCREEN,
    became_ready,
    bounded,
    noise,
    ready_fields,
    screen_record,
    screened_first,
)
from streamdetect.detectors.slab import Part
from streamdetect.kernels import helper
from streamdetect.settings.detectors import MAX_COMPONENTS

LOG_2PI = math.log(2 * math.pi)
LEAST_SHARE = 1e-6  # of a field's variance that a model must keep, so that it cannot collapse on a repeated value

_IDLE = 0.1  # of an equal share of the weight

_HEAD = struct(
    count=np.int64,  # records learnt, counting those that it started from
    ready=np.int64,  # fields in the model
    span=np.int64,  # the last of them, plus 1
    weights=(np.float64, (MAX_COMPONENTS,)),
)
_MOMENTS = struct(mean=np.float64, variance=np.float64)
_TERM = struct(distance=np.float64, log_density=np.float64, posterior=np.float64)

Mixture = tuple[Struct, Array, Array, Floats]  # head; screens by field; moments and factors by component
Workspace = tuple[Ints, Array, Floats, Floats, Floats]  # present fields; terms by component; two vectors; a factor


def mixture_parts(name: str, components: int, fields: int, *outer: int) -> dict[str, Part]:
    """The four state arrays of a mixture, or of an array of mixtures with the shape `outer`."""
    return {
        f"{name}_heads": Part(_HEAD, *outer),
        f"{name}_screens": Part(SCREEN, *outer, fields),
        f"{name}_moments": Part(_MOMENTS, *outer, components, fields),
        f"{name}_factors": Part(np.float64, *outer, components, fields, fields),
    }


def workspace(fields: int) -> Workspace:
    size = max(fields, 1)
    terms = np.empty(MAX_COMPONENTS, _TERM)
    return np.empty(size, np.int64), terms, np.empty(size), np.empty(size), np.empty((size, size))


@helper
def score_mixture(mixture: Mixture, record: Floats, work: Workspace) -> tuple[int, float, float]:
    """The number of fields scored, the record's logarithmic loss, and the mean loss at the components' centres."""
    head, screens, moments, _ = mixture
    present, terms, _, _, _ = work
    size = ready_fields(screens, record, present)
    if size == 0:
        return 0, 0.0, 0.0
    highest, floor = -math.inf, 0.0
    for component in range(len(moments)):
        term = terms[component]
        term.distance, peak = _compare(mixture, component, record, size, work)
        term.log_density = peak - 0.5 * term.distance
        highest = max(highest, term.log_density)
        floor -= head.weights[component] * peak
    total = 0.0
    for term in terms[: len(moments)]:
        gap = term.log_density - highest
        term.posterior = 1.0 if gap == 0 else math.exp(gap) if gap > -40 else 0.0
        total += term.posterior
    for term in terms[: len(moments)]:
        term.posterior /= total
    return size, -highest - math.log(total), floor


@helper
def hellinger(mixture: Mixture, size: int, discount: float, alpha: float, work: Workspace) -> float:
    """About the squared Hellinger distance by which learning the record would move the mixture, over the rate²."""
    head, _, moments, _ = mixture
    rate = max(discount, 1 / (head.count + 1))
    total = 0.0
    for component in range(len(moments)):
        term, old = work[1][component], head.weights[component]
        new, w = _step(old, term.posterior, rate, alpha * discount, len(moments))
        u, v = 1 - w / 2, w * (1 - w) / 2
        bhattacharyya = (
            w * w * term.distance / (8 * (u + v * term.distance))
            + (size * math.log1p(-w / 2) + math.log1p(v * term.distance / u)) / 2
            - (size * math.log1p(-w) + math.log1p(w * term.distance)) / 4
        )
        total += (math.sqrt(old) - math.sqrt(new)) ** 2 - (old + new) * math.expm1(-bhattacharyya)
    return float(max(total, 0.0) / (rate * rate))


@helper
def likeliest(mixture: Mixture, work: Workspace) -> int:
    """The component that fits best, among those with some weight: an idle one is broad, and so explains nothing."""
    terms, components = work[1], len(mixture[2])
    best, highest = 0, -math.inf
    for component in range(components):
        if terms[component].log_density > highest and mixture[0].weights[component] * components > _IDLE:
            best, highest = component, terms[component].log_density
    return best


@helper
def explain(mixture: Mixture, record: Floats, size: int, work: Workspace, bands: Array, blame: bool) -> None:
    """Expect the likeliest component's mean, and share the blame by each field's part in the distance from it."""
    present, _, vector, _, part = work
    component = likeliest(mixture, work)
    moments = mixture[2][component]
    for field in present[:size]:
        bands[field].expected = moments[field].mean
    if blame:
        _compare(mixture, component, record, size, work)
        finish_solve(mixture[3][component] if is_leading(present, size) else part, size, vector)
        for place in range(size):
            field = present[place]
            term = vector[place] * (bounded(record[field]) - moments[field].mean)
            bands[field].share = min(term, 1e290) if term > 0 else 0.0


@helper
def learn_mixture(
    mixture: Mixture, record: Floats, size: int, discount: float, alpha: float, least: float, work: Workspace
) -> None:
    """Learn the record that was just assessed. No variance falls below `least`."""
    head, screens, moments, _ = mixture
    present, terms, _, kept, _ = work
    kept = kept[: len(record)]
    readied = screen_record(screens, record, 1 / discount, kept)
    if readied:
        _add_ready_fields(mixture, kept, least)
        return
    for field in present[:size]:
        if math.isnan(kept[field]):
            size = score_mixture(mixture, kept, work)[0]
            break
    if size == 0:
        return
    head.count += 1
    rate = max(discount, 1 / head.count)
    for component in range(len(moments)):
        old = head.weights[component]
        head.weights[component], pull = _step(old, terms[component].posterior, rate, alpha * discount, len(moments))
        _move_component(mixture, component, size, pull, least, work)


@helper
def reset_mixture(mixture: Mixture) -> None:
    """Make the mixture as new."""
    head, screens, _, factors = mixture
    head.count = head.ready = head.span = 0
    for screen in screens:
        screen.count, screen.pressure = 0, 0.0
    for component in range(len(factors)):
        for field in range(len(screens)):
            for other in range(len(screens)):
                factors[component, field, other] = 0.0


@helper
def _compare(mixture: Mixture, component: int, record: Floats, size: int, work: Workspace) -> tuple[float, float]:
    """The record's squared distance from a component, and the logarithm of its weighted density at its centre."""
    head, _, moments, factors = mixture
    present, _, vector, _, part = work
    factor = factors[component]
    if not is_leading(present, size):
        restrict(factor, present, size, part, vector)
        factor = part
    for place in range(size):
        vector[place] = bounded(record[present[place]]) - moments[component, present[place]].mean
    spread = log_determinant(factor, size, 1 / head.weights[component] ** 2)
    return whiten(factor, size, vector), -(spread + size * LOG_2PI) / 2


@helper
def _step(weight: float, posterior: float, rate: float, spread: float, components: int) -> tuple[float, float]:
    """A component's new weight, and the record's share of it."""
    gain = rate * ((1 - spread) * posterior + spread / components)
    weight = (1 - rate) * weight + gain
    return weight, gain / weight


@helper
def _move_component(mixture: Mixture, component: int, size: int, pull: float, least: float, work: Workspace) -> None:
    """Move a component towards the kept record. A missing field keeps its mean and variance."""
    head, screens, moments, factors = mixture
    present, _, vector, kept, _ = work
    factor, keep = factors[component], 1 - pull
    if size < head.span:
        root = math.sqrt(keep)
        for field in range(head.span):
            vector[field] = 1.0
        for field in present[:size]:
            vector[field] = root
        for field in range(head.span):
            scale, vector[field] = 1 / vector[field], 0.0
            for other in range(field + 1, head.span):
                factor[field, other] *= vector[other] * scale
    for field in present[:size]:
        moment = moments[component, field]
        floor = _floor(screens[field], component, least)
        vector[field] = step = kept[field] - moment.mean
        moment.mean += pull * step
        moment.variance = max(keep * (moment.variance + pull * step * step), floor)
        factor[field, field] = max(keep * factor[field, field], floor)
    add_outer(factor, head.span, keep * pull, vector)


@helper
def _floor(screen: Struct, component: int, least: float) -> float:
    # Floors differ, so that components which a constant stretch has made alike can part again.
    return float((LEAST_SHARE * screen.variance + noise(screen.mean)) * (component + 1) + least)


@helper
def _add_ready_fields(mixture: Mixture, kept: Floats, least: float) -> None:
    """Add the fields that have become ready. A new mixture starts at those first records that lie farthest apart."""
    head, screens, moments, factors = mixture
    components, new = len(moments), head.count == 0
    for component in range(components):
        seed = _farthest(mixture, component) if new else 0
        for field in range(len(screens)):
            screen, moment = screens[field], moments[component, field]
            if became_ready(screen, kept[field]):
                moment.mean = screened_first(screen, seed) if new and components > 1 else screen.mean
                moment.variance = max(screen.variance, _floor(screen, component, least))
                factors[component, field, field] = moment.variance
                head.ready += component == 0
                head.span = max(head.span, field + 1)
        if new:
            head.weights[component] = 1 / components
    head.count = max(head.count, FIRST)


@helper
def _farthest(mixture: Mixture, placed: int) -> int:
    """Which of the first records is farthest from the components placed so far."""
    _, screens, moments, _ = mixture
    chosen, widest = 0, -1.0
    for place in range(FIRST):
        nearest = math.inf
        for component in range(placed):
            distance = 0.0
            for field in range(len(screens)):
                if screens[field].count >= FIRST:
                    moment = moments[component, field]
                    distance += (screened_first(screens[field], place) - moment.mean) ** 2 / moment.variance
            nearest = min(nearest, distance)
        if nearest > widest:
            chosen, widest = place, nearest
    return chosen
