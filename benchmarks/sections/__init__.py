"""Each module here is a section: `measure(bench)` yields its rows, and its docstring is its method."""
