"""Operations on covariance matrices, and on rows of which a covariance is the scatter."""

import numpy as np

from ccbm.core.arrays import Floats

_SPARE_VECTORS = 12
_ITERATIONS = 4


def scatter_of(rows: Floats) -> Floats:
    """Return the D x D sum of the rows' outer products. They may have any shape that ends in D."""
    flat = rows.reshape(-1, rows.shape[-1])
    return flat.T @ flat


def add_ridge(covariance: Floats, share: float) -> Floats:
    """Add `share` of the covariance's mean variance in every direction."""
    width = len(covariance)
    result: Floats = covariance + share * np.trace(covariance) / width * np.eye(width)
    return result


def matrix_power(covariance: Floats, power: float) -> Floats:
    """Raise a symmetric matrix to a power, as float32. Eigenvalues that rounding made negative count as zero."""
    values, vectors = np.linalg.eigh(covariance)
    result: Floats = ((vectors * np.maximum(values, 0) ** power) @ vectors.T).astype(np.float32)
    return result


def largest_eigen(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """Return a covariance's largest eigenvalues in order, and their vectors as rows, in its own precision.

    A few of a large matrix's are approximated by subspace iteration, from a fixed start.
    """
    from scipy.linalg import eigh, qr

    size = count + _SPARE_VECTORS
    if 8 * size > len(matrix):
        values, vectors = eigh(matrix, driver="evd")  # The driver that finds only some fails where many are equal.
        return values[::-1][:count], vectors.T[::-1][:count]
    basis = np.random.RandomState(0).standard_normal((len(matrix), size)).astype(matrix.dtype)
    for _ in range(_ITERATIONS):
        basis = qr(matrix @ basis, mode="economic", check_finite=False)[0]
    values, vectors = largest_eigen(basis.T @ matrix @ basis, size)
    return values[:count], vectors[:count] @ basis.T


def covariance_factor(covariance: Floats) -> Floats:
    """Return an F for which `F.T @ F` is the covariance, as float32. Cholesky's takes a tenth of a root's time."""
    try:
        return np.linalg.cholesky(covariance, upper=True).astype(np.float32)
    except np.linalg.LinAlgError:  # Withdrawn photos can leave a difference of scatters short of positive.
        return matrix_power(covariance, 0.5)


def invert(matrix: Floats) -> Floats:
    """Invert a matrix in its own precision. numpy would work in float64, which takes several times as long."""
    from scipy.linalg import inv

    inverse: Floats = inv(matrix)
    return inverse
