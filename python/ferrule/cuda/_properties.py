"""What describes a device, here and in PyTorch."""

from ferrule import _core


class DeviceProperties:
    is_integrated = 0
    is_multi_gpu_board = 0
    warp_size = 32
    max_threads_per_block = 1024
    regs_per_multiprocessor = 65536
    pci_device_id = 0
    pci_domain_id = 0
    xcc_count = None  # AMD's.
    # No figure would predict a timing.
    clock_rate = 0
    memory_clock_rate = 0
    memory_bus_width = 0

    def __init__(self, index: int) -> None:
        import uuid  # Slow to import.

        facts = _core.device_properties(index)
        self.name = self.gcnArchName = facts["name"]
        self.major = facts["capability_major"]
        self.minor = facts["capability_minor"]
        self.total_memory = facts["total_bytes"]
        self.multi_processor_count = facts["multiprocessor_count"]
        self.max_threads_per_multi_processor = facts["max_threads_per_multiprocessor"]
        self.L2_cache_size = facts["l2_cache_bytes"]
        self.shared_memory_per_block = facts["shared_bytes_per_block"]
        self.shared_memory_per_block_optin = facts["shared_bytes_per_block_optin"]
        self.shared_memory_per_multiprocessor = facts["shared_bytes_per_multiprocessor"]
        self.pci_bus_id = facts["pci_bus"]
        self.uuid = uuid.UUID(bytes=facts["uuid"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceProperties) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.uuid)

    def __repr__(self) -> str:
        return (
            f"_CudaDeviceProperties(name='{self.name}', major={self.major}, minor={self.minor}, "
            f"total_memory={self.total_memory >> 20}MB, "
            f"multi_processor_count={self.multi_processor_count}, uuid={self.uuid}, "
            f"pci_bus_id={self.pci_bus_id}, pci_device_id=0, pci_domain_id=0, "
            f"L2_cache_size={self.L2_cache_size >> 20}MB)"
        )
