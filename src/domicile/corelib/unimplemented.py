"""The unimplemented VM calls, by reason. Calling one throws `NotImplementedException` with its name.

A pattern matches a QCall's entry point, or `Namespace.Type::Method`.
"""

NEVER_CALLED = {
    "no tracing session can start": ("EventPipeInternal_*", "LogEventSource", "AssemblyNative_Trace*"),
    "metadata is never updated": ("RuntimeFieldHandle_GetEnCFieldAddr",),
    "only code from CoreCLR's JIT calls it": (
        "Array_CreateInstanceMDArray",
        "Delegate_AdjustTarget",
        "Delegate_Construct",
        "Delegate_InitializeVirtualCallStub",
        "ExceptionNative_Throw*",
        "GenericHandleWorker",
        "GetThreadStaticsBy*",
        "InitClassHelper",
        "ResolveVirtualFunctionPointer",
        "String_StrCns",
        "System.Runtime.CompilerServices.RuntimeHelpers::GetTailCall*",
        "TailCallHelp_*",
    ),
    "only CoreCLR's marshalling stubs call it": ("System.StubHelpers.*",),
    "only CoreCLR's exception dispatch calls it": ("System.Runtime.ExceptionServices.InternalCalls::*",),
    "only CoreCLR's loader calls it": ("AssemblyName_InitializeAssemblySpec", "LoaderAllocator_Destroy"),
    "`newobj` calls `String.Ctor` instead": ("System.String::.ctor",),
    "it is the slow path of a fast path that never fails": (
        "*WithGCTransition",
        "AssemblyHandle_GetManifestModuleSlow",
        "Monitor_Exit_Slowpath",
        "RuntimeTypeHandle_Get*Slow",
        "RuntimeTypeHandle_InternalAllocNoChecks",
    ),
}

UNSUPPORTED = {
    "COM is not supported": ("ComWrappers_*", "TrackerObjectManager_*"),
    "`ControlledExecution` cannot abort its action": ("ThreadNative_Abort", "ThreadNative_ResetAbort"),
    "the collector lacks this feature": (
        "GCInterface_*FrozenSegment",
        "GCInterface_EnableNoGCRegionCallback",
        "GCInterface_RefreshMemoryLimit",
    ),
}
