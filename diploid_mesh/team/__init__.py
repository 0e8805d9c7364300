"""Personal and team memory in markdown files, in sigma-mem's formats. It works without a running peer."""
