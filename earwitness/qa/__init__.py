"""Multiple-choice questions about audio: files, prompts, rewards, losses and verdicts."""
