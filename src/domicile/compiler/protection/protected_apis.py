"""The framework methods that a host can deny, and the framework code that is exempt from access checks.

A framework P/Invoke is identified by its entry point, and an unlisted P/Invoke has the category "native". Any other
method is identified by `Namespace.Type::Name`.
"""

from typing import NamedTuple

from domicile.native.access_targets import AccessTarget


class AccessCheck(NamedTuple):
    category: str
    target: AccessTarget = AccessTarget.NONE
    argument_index: int = 0  # Counts `this`.
    writes: bool = False


def _expand_system_names(names: str) -> list[str]:
    return [f"SystemNative_{name}" for name in names.split()]


def _expand_method_names(owner: str, names: str) -> list[str]:
    return [f"{owner}::{name}" for name in names.split()]


UNLISTED_CHECK = AccessCheck("native")
UNCHECKED_PREFIXES = ("GlobalizationNative_", "CompressionNative_", "Brotli", "CryptoNative_")
UNCHECKED_APIS = frozenset(
    _expand_system_names(
        # Memory, locks, errors, clocks and system information.
        "AlignedAlloc AlignedFree AlignedRealloc Calloc Free Malloc Realloc IsMemfdSupported MemfdCreate MAdvise MMap "
        "MSync MUnmap LowLevelMonitor_Acquire LowLevelMonitor_Create LowLevelMonitor_Destroy LowLevelMonitor_Release "
        "LowLevelMonitor_Signal_Release LowLevelMonitor_Wait ConvertErrorPalToPlatform ConvertErrorPlatformToPal "
        "GetErrNo SetErrNo StrErrorR GetBootTimeTicks GetCpuUtilization GetLowResolutionTimestamp GetTimestamp "
        "GetSystemTimeAsTicks GetCryptographicallySecureRandomBytes GetNonCryptographicallySecureRandomBytes GetCwd "
        "GetEGid GetEUid GetGroups GetOSArchitecture GetPid GetUnixRelease GetUnixVersion SchedGetCpu SysConf "
        "TryGetUInt32OSThreadId CanGetHiddenFlag LChflagsCanSetHiddenFlag GetDeviceIdentifiers "
        # The console, the debug log and the program's own signals.
        "Dup GetControlCharacters GetSignalForBreak GetWindowSize InitializeConsoleBeforeRead IsATty ReadStdin "
        "InitializeTerminalAndSignalHandling SetKeypadXmit SetSignalForBreak SetTerminalInvalidationHandler StdinReady "
        "SNPrintF_1I SNPrintF_1S UninitializeConsoleAfterRead UninitializeTerminal Log LogError SysLog "
        "DisablePosixSignalHandling EnablePosixSignalHandling GetPlatformSignalNumber HandleNonCanceledPosixSignal "
        "SetPosixSignalHandler "
        # Operations on a descriptor, which only a checked call can open.
        "Close CloseDir CopyFile FAllocate FLock FStat FSync FTruncate FcntlCanGetSetPipeSz FcntlGetFD FcntlSetFD "
        "FcntlGetIsNonBlocking FcntlSetIsNonBlocking FcntlGetPipeSz FcntlSetPipeSz GetFileSystemType INotifyInit "
        "INotifyRemoveWatch LSeek LockFileRegion PRead PReadV PWrite PWriteV Pipe Poll PosixFAdvise Read ReadDir Write "
        "Accept Disconnect GetAtOutOfBandMark GetBytesAvailable GetIPv4MulticastOption GetIPv6MulticastOption "
        "GetLingerOption GetPeerID GetPeerName GetRawSockOpt GetSockName GetSockOpt GetSocketErrorOption GetSocketType "
        "ReadEvents Receive ReceiveMessage ReceiveSocketError Select Send SendFile SetLingerOption SetRawSockOpt "
        "SetReceiveTimeout SetSendTimeout SetSockOpt Shutdown CloseSocketEventPort CreateSocketEventBuffer "
        "CreateSocketEventPort FreeSocketEventBuffer TryChangeSocketEventRegistration WaitForSocketEvents "
        # The layout of addresses.
        "FreeHostEntry GetAddressFamily GetControlMessageBufferSize GetDomainSocketSizes GetIPv4Address GetIPv6Address "
        "GetMaximumAddressSize GetPort GetSocketAddressSizes InterfaceNameToIndex MapTcpState SetAddressFamily "
        "SetIPv4Address SetIPv6Address SetPort TryGetIPPacketInformation PlatformSupportsDualModeIPv4PacketInfo "
        # Management of child processes, which only a checked call can start.
        "ConfigureTerminalForChildProcess RegisterForSigChld SetDelayedSigChildConsoleConfigurationHandler "
        "WaitIdAnyExitedNoHangNoWait WaitPidExitedNoHang"
    )
)

GET_VARIABLE = "System.Environment::GetEnvironmentVariable"

_APIS_BY_CHECK: dict[AccessCheck, list[str]] = {
    AccessCheck("files"): _expand_system_names("GetAllMountPoints ShmOpen ShmUnlink"),
    AccessCheck("files", AccessTarget.OPENED_PATH): _expand_system_names("Open"),
    AccessCheck("files", AccessTarget.PATH): [
        *_expand_system_names(
            "Access GetFileSystemTypeNameForMountPoint GetSpaceInfoForMountPoint OpenDir RealPath Stat"
        ),
        *("CryptoNative_BioNewFile", "corehost_resolve_component_dependencies"),
    ],
    AccessCheck("files", AccessTarget.PATH, 1): [
        *_expand_system_names("INotifyAddWatch"),
        "CryptoNative_X509StackAddDirectoryStore",
    ],
    AccessCheck("files", AccessTarget.PATH, writes=True): _expand_system_names("ChMod"),
    AccessCheck("files", AccessTarget.LINK): _expand_system_names("LStat ReadLink"),
    AccessCheck("files", AccessTarget.LINK, writes=True): _expand_system_names(
        "LChflags Link MkDir MkFifo MkNod MkdTemp MksTemps Rename RmDir UTimensat Unlink"
    ),
    AccessCheck("files", AccessTarget.LINK, 1, writes=True): _expand_system_names("Link Rename SymLink"),
    # These count as writes even on a read-only descriptor.
    AccessCheck("files", AccessTarget.DESCRIPTOR, writes=True): _expand_system_names("FChMod FChflags FUTimens"),
    AccessCheck("files", AccessTarget.ASSEMBLY, 1): ["AssemblyNative_LoadFromPath"],
    AccessCheck("files", AccessTarget.MUTEX, 1, writes=True): ["PAL_CreateMutexW"],
    AccessCheck("files", AccessTarget.MUTEX, writes=True): ["PAL_OpenMutexW"],
    AccessCheck("network"): _expand_system_names(
        "CreateNetworkChangeListenerSocket EnumerateInterfaceAddresses GetNameInfo GetNetworkInterfaces Listen "
        "SetIPv4MulticastOption SetIPv6MulticastOption Socket"
    ),
    AccessCheck("network", AccessTarget.TEXT): _expand_system_names("GetHostEntryForName"),
    AccessCheck("network", AccessTarget.ADDRESS, 1): _expand_system_names("Connect Connectx"),
    AccessCheck("network", AccessTarget.ADDRESS, 2): _expand_system_names("Bind"),
    AccessCheck("network", AccessTarget.MESSAGE, 1): _expand_system_names("SendMessage"),
    AccessCheck("processes"): [
        *_expand_system_names("GetPriority Kill SchedGetAffinity SchedSetAffinity SetEUid SetPriority"),
        "System.Diagnostics.ProcessManager::EnumerateProcessIds",
        "System.IO.Pipes.AnonymousPipeClientStream::.ctor",  # Accepts any descriptor number.
    ],
    AccessCheck("processes", AccessTarget.TEXT): _expand_system_names("ForkAndExecProcess"),
    AccessCheck("threads"): [
        "ThreadNative_Start",
        *_expand_method_names("System.Threading.ThreadPool", "SetMaxThreads SetMinThreads"),
    ],
    AccessCheck("environment"): [
        *_expand_system_names("GetDomainName GetGroupList GetGroupName GetHostName GetProcessPath GetPwNamR GetPwUidR"),
        "GetEnvironmentStringsW",
    ],
    AccessCheck("environment", AccessTarget.STRING): [GET_VARIABLE],
    AccessCheck("environment", AccessTarget.WIDE_TEXT, writes=True): ["SetEnvironmentVariableW"],
    AccessCheck("environment", AccessTarget.PATH, writes=True): _expand_system_names("ChDir"),
    AccessCheck("native"): [
        *("NativeLibrary_GetSymbol", "NativeLibrary_FreeLib", "CryptoNative_LoadKeyFromProvider"),
        *("CryptoNative_LoadPrivateKeyFromEngine", "CryptoNative_LoadPublicKeyFromEngine"),
    ],
    AccessCheck("native", AccessTarget.WIDE_TEXT): ["NativeLibrary_LoadByName", "NativeLibrary_LoadFromPath"],
    # `corelib/reflection/` checks method invocation itself. Fields and activation have fast paths that bypass the VM.
    AccessCheck("unsafe", AccessTarget.FIELD_INFO): _expand_method_names(
        "System.Reflection.RtFieldInfo", "GetValue GetValueDirect"
    ),
    AccessCheck("unsafe", AccessTarget.FIELD_INFO, writes=True): _expand_method_names(
        "System.Reflection.RtFieldInfo", "SetValue SetValueDirect"
    ),
    AccessCheck("unsafe", AccessTarget.FIELD, writes=True): ["RuntimeFieldHandle_GetFieldDataReference"],
    AccessCheck("unsafe", AccessTarget.ACTIVATED_TYPE): ["System.RuntimeType::CreateInstanceDefaultCtor"],
}

CHECKS_BY_API: dict[str, list[AccessCheck]] = {}
for _check, _names in _APIS_BY_CHECK.items():
    for _name in _names:
        CHECKS_BY_API.setdefault(_name, []).append(_check)

EMITTING = "emitting"  # As an exemption: the code that the method emits is trusted.
_CERTIFICATES = "System.Security.Cryptography.X509Certificates"

# These categories are allowed in calls below these methods and types. None lets its caller choose the target.
EXEMPTIONS = {
    "System.TimeZoneInfo": ("files",),
    "System.TermInfo+DatabaseFactory": ("files", "environment"),
    "System.Environment::get_WorkingSet": ("files",),
    "System.Runtime.InteropServices.RuntimeInformation": ("files",),
    "System.Runtime.Loader.AssemblyLoadContext::ResolveSatelliteAssembly": ("files",),
    "System.Diagnostics.Process": ("files", "environment"),  # Its public operations have the category "processes".
    "System.Diagnostics.ProcessManager": ("files",),
    f"{_CERTIFICATES}.OpenSslCachedSystemStoreProvider": ("files",),
    f"{_CERTIFICATES}.OpenSslCachedDirectoryStoreProvider": ("files", "environment"),
    "System.Net.SocketProtocolSupportPal": ("network",),
    "System.Net.Sockets.SocketAsyncEngine::.ctor": ("threads",),
    "System.Threading.PortableThreadPool+GateThread::CreateGateThread": ("threads",),
    "System.Threading.PortableThreadPool+WaitThread::.ctor": ("threads",),
    "System.Threading.PortableThreadPool+WorkerThread::CreateWorkerThread": ("threads",),
    "System.Threading.TimerQueue::InitializeScheduledTimerManager_Locked": ("threads",),
    "System.Reflection.CustomAttribute": ("unsafe",),
    "System.Text.RegularExpressions.CompiledRegexRunnerFactory": (EMITTING,),
}
