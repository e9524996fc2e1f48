"""GDPO: each reward is normalised within its group, then their weighted sum over the step."""

import numpy as np

EPS = 1e-4


def gdpo_advantages(rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From [groups, completions, rewards] to [groups, completions]."""
    if rewards.shape[1] < 2:
        return np.zeros(rewards.shape[:2])
    centred = rewards - rewards.mean(axis=1, keepdims=True)
    # The mean of equal numbers can differ from them by rounding, and a flat group must give exactly 0.
    varies = np.ptp(rewards, axis=1, keepdims=True) > 0
    combined = np.where(varies, centred / (rewards.std(axis=1, ddof=1, keepdims=True) + EPS), 0) @ weights
    # The step's mean is 0 by construction. Subtracting its rounding error would spoil those exact zeros.
    return combined / (combined.std(ddof=1) + EPS)
