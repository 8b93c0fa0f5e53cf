"""Multinomial logistic regression on standardised features, as one affine map on the raw ones."""

import warnings

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from rayprobe.common.errors import warn

_MOST_STEPS = 1000
# A feature that varies by less than this share of its size holds only float32's rounding.
_LEAST_VARIATION = 1e-6
# The fitted logits add up to 0, so a class with a negative one never leads. Its share is e⁻³⁰.
_LOGIT_OF_AN_ABSENT_CLASS = -30.0


def logistic_regression(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The weight and the bias, with a row for each of `classes`. `labels` holds at least two."""
    from sklearn.exceptions import ConvergenceWarning  # It takes a second, and few runs need it.
    from sklearn.linear_model import LogisticRegression

    precision = torch.promote_types(features.dtype, torch.float32)
    features = features.double()
    mean = features.mean(0)
    deviation = features.std(0, correction=0)
    varies = deviation > _LEAST_VARIATION * features.abs().amax(0)
    scale = (1 / deviation).where(varies, 0)

    solver = LogisticRegression(max_iter=_MOST_STEPS)
    # With one thread, the result does not depend on the machine's number of cores.
    with warnings.catch_warnings(), threadpool_limits(1, "blas"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        solver.fit(((features - mean) * scale).numpy(), labels.numpy())
    if solver.n_iter_.max() >= _MOST_STEPS:
        warn(f"The head's fit had not converged after {_MOST_STEPS:,} steps.")

    coefficients = torch.from_numpy(solver.coef_)
    intercepts = torch.from_numpy(solver.intercept_)
    if len(coefficients) == 1:  # A fit to two classes gives only the second's lead.
        coefficients = torch.cat([-coefficients, coefficients]) / 2
        intercepts = torch.cat([-intercepts, intercepts]) / 2

    present = labels.unique()
    weight = features.new_zeros(classes, features.shape[1])
    bias = features.new_full((classes,), _LOGIT_OF_AN_ABSENT_CLASS)
    weight[present] = coefficients * scale
    bias[present] = intercepts - weight[present] @ mean
    return weight.to(precision), bias.to(precision)
