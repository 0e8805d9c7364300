"""The wire and its rules, as functions of their arguments. No I/O."""
