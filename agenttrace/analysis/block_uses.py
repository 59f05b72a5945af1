"""How often each block is used: the one thing that the analyses need and SQL cannot walk."""

import numpy as np
import polars as pl

from agenttrace.core import int32s, run_routine


def block_uses(prompts: pl.DataFrame, segments: pl.DataFrame) -> pl.DataFrame:
    """For each ``grp`` of prompts, how many ``blocks`` are in exactly ``uses`` of them."""
    forest = {"parent": int32s(segments["parent"]), "start": int32s(segments["start_block"])}
    tables = [prompts.select("grp").clear().with_columns(uses=0, blocks=0)]
    for (name,), group in prompts.group_by("grp"):
        ends = {name: int32s(group[name]) for name in ("segment", "blocks")}
        blocks = run_routine("count_block_uses", forest | ends)["blocks_by_uses"]
        uses = np.flatnonzero(blocks[1:]) + 1
        tables.append(
            pl.select(grp=pl.lit(name), uses=pl.Series(uses), blocks=pl.Series(blocks[uses]))
        )
    return pl.concat(tables, how="vertical_relaxed")
