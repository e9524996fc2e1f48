"""The one retrieval loop, for UVCOM and SFABD, and the stages around it."""
