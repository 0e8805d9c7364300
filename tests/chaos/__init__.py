"""Real peers behind a faulty proxy, killed at random: `python -m tests.chaos --help`."""
