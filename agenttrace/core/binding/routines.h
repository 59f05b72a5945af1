/* Every routine that Python can run; each is `void routine_NAME(Call *)`. */
ROUTINE(build_forest)
ROUTINE(find_chains)
ROUTINE(find_uses)
ROUTINE(replay)
ROUTINE(count_block_uses)
ROUTINE(simulate)
ROUTINE(lru_depths)
