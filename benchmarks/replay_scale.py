"""How `agenttrace replay` grows with the store: its time and peak memory at two sizes.

    python benchmarks/replay_scale.py [--requests 1000000 10000000] [--keep DIR]

The stores are the synthetic ones of analyze_scale.py, and the whole command is timed: loading,
compiling, the LRU curve, and four policies at a capacity that puts pressure on the cache.
"""

# Smoke run: --requests 2000

from analyze_scale import main

if __name__ == "__main__":
    main(["replay", "--policy", "lru,belady,arc,s3-fifo", "--capacity", "10M"], __doc__)
