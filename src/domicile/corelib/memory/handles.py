"""`GCHandle` and `DependentHandle`. The fast paths never fail, so CoreLib never calls the slow paths."""

from typing import cast

from domicile.native.declarations import implements, inline
from domicile.native.primitives import I32, NULL, Ptr, take_address
from domicile.runtime.gc.handles import (
    GcHandle,
    HandleKind,
    allocate_handle,
    compare_exchange_target,
    free_handle,
    set_slot,
)

_GC_HANDLE = "System.Runtime.InteropServices.GCHandle"
_DEPENDENT_HANDLE = "System.Runtime.DependentHandle"


@implements(f"{_GC_HANDLE}::_InternalAlloc")
@inline
def allocate_gc_handle(target: object, kind: I32) -> GcHandle:
    return allocate_handle(cast(HandleKind, kind), target, NULL)


@implements(f"{_GC_HANDLE}::_InternalFree", f"{_DEPENDENT_HANDLE}::InternalFree")
@inline
def free_any_handle(handle: GcHandle) -> bool:
    free_handle(handle)
    return True


@implements(f"{_GC_HANDLE}::InternalSet")
@inline
def set_target(handle: GcHandle, target: object) -> None:
    set_slot(handle, take_address(handle.target), target)


@implements(f"{_GC_HANDLE}::InternalCompareExchange")
@inline
def compare_exchange_handle(handle: GcHandle, target: object, expected: object) -> object:
    return compare_exchange_target(handle, expected, target)


@implements(f"{_DEPENDENT_HANDLE}::InternalAlloc")
@inline
def allocate_dependent_handle(target: object, dependent: object) -> GcHandle:
    return allocate_handle(HandleKind.DEPENDENT, target, dependent)


@implements(f"{_DEPENDENT_HANDLE}::InternalGetDependent")
@inline
def get_dependent(handle: GcHandle) -> object:
    return cast(object, handle.dependent if handle.target else 0)


@implements(f"{_DEPENDENT_HANDLE}::InternalGetTargetAndDependent")
@inline
def get_target_and_dependent(handle: GcHandle, dependent: Ptr[object]) -> object:
    target = handle.target
    dependent[0] = cast(object, handle.dependent if target else 0)
    return cast(object, target)


@implements(f"{_DEPENDENT_HANDLE}::InternalSetDependent")
@inline
def set_dependent(handle: GcHandle, dependent: object) -> None:
    set_slot(handle, take_address(handle.dependent), dependent)


@implements(f"{_DEPENDENT_HANDLE}::InternalSetTargetToNull")
@inline
def clear_target(handle: GcHandle) -> None:
    set_slot(handle, take_address(handle.target), NULL)


@implements(
    "System.Runtime.GCFrameRegistration::RegisterForGCReporting",
    "System.Runtime.GCFrameRegistration::UnregisterForGCReporting",
)
@inline
def register_gc_frame() -> None:
    """Ignore the registration of a GC frame, since its references are on the conservatively scanned stack."""
