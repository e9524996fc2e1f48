"""One executable file for each job: its settings, and a straight list of stages."""
