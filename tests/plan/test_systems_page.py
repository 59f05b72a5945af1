import re
from pathlib import Path

import agenttrace

KINDS = {
    "--policy": "policies",
    "--router": "routers",
    "--queue": "queues",
    "--admission": "admission",
    "--system": "systems",
    "--what-if": "what-ifs",
    "nalysis": "analyses",
}


def test_the_table_of_systems_names_only_what_exists():
    page = (Path(__file__).parents[2] / "docs" / "schedulers.md").read_text(encoding="utf-8")
    entries = agenttrace.catalog().entries
    for flag, kind in KINDS.items():
        lists = re.findall(rf"{flag} `?([\w,-]+)`", page)
        named = {name for names in lists for name in names.split(",")}
        assert named
        assert named <= {entry["name"] for entry in entries[kind]}
