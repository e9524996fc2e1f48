"""From rewards, [groups, completions, rewards], to advantages, [groups, completions].

A reward is NaN where it does not apply. It then counts in no mean and no std, and a completion to which none applies
has no advantage.
"""

import numpy as np

EPS = 1e-4


def gdpo_advantages(rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each reward is normalised within its group, then their weighted sum over the step."""
    combined = _normalised(rewards) @ weights
    scored = combined[~np.isnan(rewards).all(axis=-1)]
    # The step's mean is 0 by construction. Subtracting its rounding error would spoil the zeros of flat groups.
    return combined / (scored.std(ddof=1) + EPS) if scored.size > 1 else combined


def grpo_advantages(rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum is normalised within its group."""
    return _normalised(total_rewards(rewards, weights))


def dr_grpo_advantages(rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum is only centred."""
    return _centred(total_rewards(rewards, weights))


def total_rewards(rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum, over the last axis, of the rewards that apply. It is NaN where none does."""
    return np.where(np.isnan(rewards).all(axis=-1), np.nan, np.nansum(rewards * weights, axis=-1))


def _centred(values: np.ndarray) -> np.ndarray:
    mean = np.nansum(values, axis=1, keepdims=True) / np.maximum(_count(values), 1)
    # The mean of equal numbers can differ from them by rounding, and a flat group must give exactly 0.
    varies = np.fmax.reduce(values, axis=1, keepdims=True) > np.fmin.reduce(values, axis=1, keepdims=True)
    return np.where(varies & ~np.isnan(values), values - mean, 0)


def _normalised(values: np.ndarray) -> np.ndarray:
    centred = _centred(values)
    variance = np.square(centred).sum(axis=1, keepdims=True) / np.maximum(_count(values) - 1, 1)
    return centred / (np.sqrt(variance) + EPS)


def _count(values: np.ndarray) -> np.ndarray:
    return (~np.isnan(values)).sum(axis=1, keepdims=True)
