"""Rewards: the built-in ones, and a user's own in TRL's batch signature or of one argument."""

from earwitness.rl.rewards.custom import TrainerState
from earwitness.rl.rewards.digest import rewards_digest
from earwitness.rl.rewards.scoring import Rewards
from earwitness.rl.rewards.settings import RewardSettings

__all__ = ["RewardSettings", "Rewards", "TrainerState", "rewards_digest"]
