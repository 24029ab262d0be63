"""What the commands, the benchmarks and the tests use to feed, check and describe a model."""
