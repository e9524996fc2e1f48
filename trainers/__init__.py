"""The training loops, and the stages that jobs share."""
