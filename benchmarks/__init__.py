"""`python -m benchmarks`: our figures beside their comparisons, measured in one run."""
