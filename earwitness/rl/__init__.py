"""Reinforcement learning on any task: samples, rollouts, rewards, advantages, the loss and the verdict."""
