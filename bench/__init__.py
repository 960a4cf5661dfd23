"""The benchmarks, which bench/run starts, and the parts that scripts/soak shares with them."""
