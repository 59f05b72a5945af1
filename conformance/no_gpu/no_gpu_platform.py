"""A vLLM platform with no device. The CPU platform of vLLM's usual wheel does not start."""

from vllm.platforms.interface import Platform, PlatformEnum


class NoGpu(Platform):
    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "no GPU"

    @classmethod
    def support_hybrid_kv_cache(cls) -> bool:
        return True

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def import_kernels(cls) -> None:
        """There are none."""

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: object) -> None:
        """The block size stays as it was given."""
