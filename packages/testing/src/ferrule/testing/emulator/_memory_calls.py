"""Allocating memory, and asking about it."""

from ferrule.driver.enums import MemAttach, MemoryType, PointerAttribute, Status

from ._address_space import Allocation, Kind
from ._checks import mark_unwritten
from ._core import Core, driver_call, require
from ._objects import Refusal


class MemoryCalls(Core):
    def _allocate(self, kind: Kind, size: int) -> int:
        context = self._current()
        self._unsafe_in_capture()
        require(size > 0, f"the size is {size}")
        room = self._capacity - (self._memory.used[context.device] if kind is Kind.DEVICE else 0)
        require(size <= room, f"{size} bytes asked for, {room} free", Status.OUT_OF_MEMORY)
        try:
            address = self._memory.add(Allocation.new(kind, context, int(size)))
        except (OSError, OverflowError) as error:
            raise Refusal(Status.OUT_OF_MEMORY, f"the host refused {size} bytes: {error}") from None
        if self._checking and kind is Kind.DEVICE:
            mark_unwritten(address, int(size))
        return address

    def _free(self, address: int, *kinds: Kind, status: int = Status.INVALID_VALUE) -> None:
        found = self._memory.find(address)
        if found is None or found.address != address or found.kind not in kinds:
            raise Refusal(status, f"{address:#x} is not the start of live {kinds[0].value} memory")
        self._healthy(found.context)
        self._unsafe_in_capture()
        self._drain(None)
        # The wait lets other threads in, and one may have freed it.
        require(self._memory.find(address) is found, f"{address:#x} was freed twice", status)
        self._memory.remove(found)

    def _known(self, address: int, status: int = Status.INVALID_VALUE) -> Allocation:
        found = self._memory.find(address)
        if found is None:
            raise Refusal(status, f"{address:#x} is in no allocation")
        return found

    @driver_call("cuMemGetInfo")
    def mem_get_info(self) -> tuple[int, int]:
        return self._capacity - self._memory.used[self._current().device], self._capacity

    @driver_call("cuMemAlloc")
    def mem_alloc(self, size: int) -> int:
        return self._allocate(Kind.DEVICE, size)

    @driver_call("cuMemAllocManaged")
    def mem_alloc_managed(self, size: int, flags: int) -> int:
        require(flags in (MemAttach.GLOBAL, MemAttach.HOST), f"flags {flags}")
        return self._allocate(Kind.MANAGED, size)

    @driver_call("cuMemFree")
    def mem_free(self, pointer: int) -> None:
        if pointer:
            self._free(pointer, Kind.DEVICE, Kind.MANAGED)

    @driver_call("cuMemHostAlloc")
    def mem_host_alloc(self, size: int, flags: int) -> int:
        require(0 <= flags < 8, f"flags {flags}")
        return self._allocate(Kind.PINNED, size) if size else 0

    @driver_call("cuMemFreeHost")
    def mem_free_host(self, address: int) -> None:
        if address:
            self._free(address, Kind.PINNED)

    @driver_call("cuMemHostRegister")
    def mem_host_register(self, address: int, size: int, flags: int) -> None:
        context = self._current()
        self._unsafe_in_capture()
        require(address and size > 0 and 0 <= flags < 16, f"{size} bytes at {address:#x}")
        if found := self._memory.find(address, size):
            require(found.kind is Kind.REGISTERED, f"this is {found.kind.value} memory")
            raise Refusal(Status.HOST_MEMORY_ALREADY_REGISTERED)
        self._memory.add(Allocation(Kind.REGISTERED, context, int(address), int(size)))

    @driver_call("cuMemHostUnregister")
    def mem_host_unregister(self, address: int) -> None:
        self._free(address, Kind.REGISTERED, status=Status.HOST_MEMORY_NOT_REGISTERED)

    @driver_call("cuMemHostGetDevicePointer")
    def mem_host_get_device_pointer(self, address: int) -> int:
        self._current()
        require(self._known(address).on_host, f"{address:#x} is not pinned host memory")
        return int(address)

    @driver_call("cuMemGetAddressRange")
    def mem_get_address_range(self, pointer: int) -> tuple[int, int]:
        self._current()
        found = self._known(pointer, Status.NOT_FOUND)
        return found.address, found.size

    @driver_call("cuMemPrefetchAsync")
    def mem_prefetch(self, pointer: int, size: int, device: int, stream: int) -> None:
        where, found = self._stream(stream), self._known(pointer)
        require(found.kind is Kind.MANAGED, f"{pointer:#x} is not managed memory")
        require(0 < size <= found.address + found.size - pointer, f"the size is {size}")
        if device != -1:
            self._primary(device)
        self._forbid_capture(where)

    @driver_call("cuPointerGetAttribute")
    def pointer_get_attribute(self, attribute: int, pointer: int) -> int:
        found = self._known(pointer)
        answers: dict[int, int] = {
            PointerAttribute.CONTEXT: found.context.handle,
            PointerAttribute.MEMORY_TYPE: MemoryType.HOST if found.on_host else MemoryType.DEVICE,
            PointerAttribute.DEVICE_POINTER: pointer,
            PointerAttribute.IS_MANAGED: found.kind is Kind.MANAGED,
            PointerAttribute.DEVICE_ORDINAL: found.context.device,
        }
        if found.on_host or found.kind is Kind.MANAGED:
            answers[PointerAttribute.HOST_POINTER] = pointer
        elif attribute == PointerAttribute.DEVICE_POINTER:
            here = self._current()
            reached = found.context is here or found.context in here.peers
            require(reached, "the memory is on another device, and peer access is not enabled")
        require(attribute in answers, f"{found.kind.value} memory has no attribute {attribute}")
        return int(answers[attribute])
