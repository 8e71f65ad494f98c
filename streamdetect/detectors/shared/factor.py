"""A covariance or scatter matrix kept as its factors L D L', which one record changes in O(p²) without drift.

In a `factor` array, D is the diagonal, and row j holds to its right the part of L's column j that is below the
diagonal. Only the leading `size` fields take part.
"""

import math

import numpy as np

from streamdetect.arrays import Floats, Ints
from streamdetect.kernels import helper

_index = np.uint64  # spares the inner loops the check for a negative index, so that they vectorise


@helper
def add_outer(factor: Floats, size: int, weight: float, vector: Floats) -> bool:
    """Add `weight` times the outer product of `vector`, which is used up.

    A negative weight can cancel nearly all of a pivot. Then the factor is spoilt, and the result is false.
    """
    for j in range(size):
        entry = vector[j]
        if entry == 0:
            continue
        pivot = factor[j, j] + weight * entry * entry
        if not pivot > 1e-6 * factor[j, j]:
            return False
        share = weight / pivot
        weight = share * factor[j, j]
        factor[j, j] = pivot
        gain = share * entry
        for k in range(_index(j + 1), _index(size)):
            vector[k] -= entry * factor[j, k]
            factor[j, k] += gain * vector[k]
    return True


@helper
def whiten(factor: Floats, size: int, vector: Floats) -> float:
    """The vector's squared Mahalanobis length. It is left as D⁻¹L⁻¹ times itself, ready for `finish_solve`."""
    total = 0.0
    for j in range(size):
        entry = vector[j]
        for k in range(_index(j + 1), _index(size)):
            vector[k] -= entry * factor[j, k]
        vector[j] = entry / factor[j, j]
        total += entry * vector[j]
    return total if total < 1e290 else 1e290


@helper
def finish_solve(factor: Floats, size: int, vector: Floats) -> None:
    """After `whiten`, leave the vector as the matrix's inverse times its first value."""
    for j in range(size - 1, -1, -1):
        for k in range(j + 1, size):
            vector[j] -= factor[j, k] * vector[k]


@helper
def log_determinant(factor: Floats, size: int, times: float) -> float:
    """The logarithm of `times` times the determinant."""
    total, product = 0.0, times
    for j in range(size):
        product *= factor[j, j]
        if not 1e-80 < product < 1e80:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@helper
def is_leading(present: Ints, size: int) -> bool:
    """Whether the listed fields are the first ones, whose factor is the corner of the whole one."""
    return bool(present[size - 1] == size - 1)


@helper
def restrict(factor: Floats, present: Ints, size: int, part: Floats, scratch: Floats) -> None:
    """Write to `part` the factor of the listed fields alone, at O(size²) for each field left out."""
    for j in range(size):
        for k in range(j, size):
            part[j, k] = factor[present[j], present[k]]
    passed = 0
    for field in range(present[size - 1]):
        if field == present[passed]:
            passed += 1
        elif factor[field, field] > 0:
            for k in range(size):
                scratch[k] = factor[field, present[k]] if k >= passed else 0.0
            add_outer(part, size, factor[field, field], scratch)
