"""GPUs: the published figures that costs are worked out from."""

from pathlib import Path
from typing import Annotated

import msgspec

from agenttrace.base.errors import located, unknown_name
from agenttrace.base.toml_files import read_toml

GIB = 2**30
_Figure = Annotated[float, msgspec.Meta(ge=1e-3, le=1e7)]


class Gpu(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The fields are also the keys of a user's own GPU file, in the units of a data sheet."""

    name: str
    memory_gib: _Figure
    memory_gb_per_s: _Figure
    # To the other GPUs of a replica, in one direction.
    link_gb_per_s: _Figure
    # Dense matrix arithmetic. A format that the GPU lacks runs at the 16-bit rate.
    bf16_tflops: _Figure
    fp8_tflops: _Figure | None = None
    fp4_tflops: _Figure | None = None
    # How many of them the link joins.
    gpus_per_node: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 8
    # Its multiprocessors, if its attention kernels give each request of a batch equally many, as
    # Blackwell's do. Hopper's divide the work by the lengths of the contexts.
    attention_slots: Annotated[int, msgspec.Meta(ge=0, le=4096)] = 0
    # It computes as an H100 SXM or an H200 does, whose attention kernels were timed.
    is_like_h100: bool = False

    @property
    def memory_bytes(self) -> int:
        return round(self.memory_gib * GIB)

    def speedup(self, dtype: str) -> float:
        """The peak rate of arithmetic on weights in ``dtype``, over that in 16 bits."""
        tflops = {"fp8": self.fp8_tflops, "fp4": self.fp4_tflops}.get(dtype)
        return (tflops or self.bf16_tflops) / self.bf16_tflops


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("l40s", 45, 864, 32, 362, 733),
        Gpu("a100-40gb", 40, 1555, 300, 312),
        Gpu("a100", 80, 2039, 300, 312),
        Gpu("h20", 96, 4000, 450, 148, 296),
        Gpu("h100", 80, 3350, 450, 989, 1979, is_like_h100=True),
        Gpu("h200", 140, 4800, 450, 989, 1979, is_like_h100=True),
        Gpu("b200", 179, 7700, 900, 2250, 4500, 9000, attention_slots=148),
        Gpu("b300", 268, 7700, 900, 2250, 4500, 13500, attention_slots=148),
        Gpu("gb200", 185, 8000, 900, 2500, 5000, 10000, gpus_per_node=72, attention_slots=152),
        Gpu("mi300x", 192, 5300, 448, 1307, 2615),
    )
}


def find_gpu(name: str) -> Gpu:
    """The GPU with this key in ``GPUS``, or the one in a TOML file of the fields of ``Gpu``."""
    if name.lower() in GPUS:
        return GPUS[name.lower()]
    path = Path(name).expanduser()
    if path.suffix.lower() != ".toml":
        raise unknown_name("GPU", name, [*GPUS, "or the path of a TOML file"])
    figures = read_toml(path)
    with located(path):
        return msgspec.convert({"name": path.stem} | figures, Gpu)
