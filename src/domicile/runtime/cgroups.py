"""The memory and CPU limits of this process's control groups, under cgroup v1 or v2.

A limit on any ancestor of a cgroup applies to it too, so each query walks up to the hierarchy's mount point.
"""

from typing import Annotated, cast

from domicile.native.declarations import bootstrap, c_function, declare_state
from domicile.native.primitives import (
    I32,
    NULL,
    U8,
    Embedded,
    Inline,
    Ptr,
    Struct,
    allocate_local_bytes,
    external,
    take_address,
)
from domicile.runtime.libc import fclose, fopen, fscanf, snprintf, strcmp, strlen, strstr

_PATH_BYTES = 4096  # The scanf widths below are one less.
_SLASH = ord("/")


class Cgroup(Struct):
    is_v1: bool
    mount_length: int  # The length of the prefix of `directory` that is the mount point.
    length: int  # The length of `directory`, or 0 if the controller is not mounted.
    directory: Annotated[Ptr[U8], Embedded(_PATH_BYTES)]


class Cgroups(Struct):
    memory: Inline[Cgroup]
    cpu: Inline[Cgroup]
    limiting_length: int  # The path length of the memory cgroup that has the lowest limit.


cgroups = declare_state(Cgroups)


@c_function
def sscanf(text: bytes, template: bytes, *arguments: object) -> I32:
    external()


@bootstrap
def _read_line(file: int, line: bytes) -> bool:
    """Read the next line of `file` into `line`, truncated to the size of a path. Return False at end of file."""
    return fscanf(file, b" %4095[^\n]%*[^\n]", line) == 1


@bootstrap
def _contains_item(comma_separated: bytes, delimited_item: bytes) -> bool:
    """Return whether `comma_separated` contains `delimited_item`, which starts and ends with a comma."""
    delimited_list = cast(bytes, allocate_local_bytes(_PATH_BYTES))
    snprintf(delimited_list, _PATH_BYTES, b",%s,", comma_separated)
    return strstr(delimited_list, delimited_item) is not NULL


@bootstrap
def _read_membership(cgroup: Cgroup, controller: bytes, path: bytes) -> bool:
    """Copy the path of the process's cgroup for `controller` to `path`, and set `cgroup.is_v1`.

    Return False if the process has no cgroup for `controller`.
    """
    file, is_found = fopen(b"/proc/self/cgroup", b"re"), False
    if not file:
        return False
    line, controllers = cast(bytes, allocate_local_bytes(_PATH_BYTES)), cast(bytes, allocate_local_bytes(_PATH_BYTES))
    while not cgroup.is_v1 and _read_line(file, line):  # On a hybrid system, v1 has the controller if it lists it.
        if sscanf(line, b"%*d:%[^:]:", controllers) == 1 and _contains_item(controllers, controller):
            is_found = cgroup.is_v1 = sscanf(line, b"%*d:%*[^:]:%[^\n]", path) == 1
        elif sscanf(line, b"0::%[^\n]", path) == 1:
            is_found = True
    fclose(file)
    return is_found


@bootstrap
def _locate_cgroup(cgroup: Cgroup, controller: bytes) -> None:
    path, line = cast(bytes, allocate_local_bytes(_PATH_BYTES)), cast(bytes, allocate_local_bytes(_PATH_BYTES))
    root, mount_point = cast(bytes, allocate_local_bytes(_PATH_BYTES)), cast(bytes, allocate_local_bytes(_PATH_BYTES))
    mount_options, has_matching_root = cast(bytes, allocate_local_bytes(_PATH_BYTES)), False
    file = fopen(b"/proc/self/mountinfo", b"re") if _read_membership(cgroup, controller, path) else 0
    if not file:
        return
    while _read_line(file, line):
        suffix = strstr(line, b" - cgroup " if cgroup.is_v1 else b" - cgroup2 ")
        if suffix is NULL or sscanf(suffix, b" - %*s %*s %s", mount_options) != 1:
            continue
        if cgroup.is_v1 and not _contains_item(mount_options, controller):
            continue
        sscanf(line, b"%*s %*s %*s %s %s", root, mount_point)
        # A container mounts only its own subtree, whose `root` is then a prefix of `path`.
        root_length = strlen(root) if root[1] else 0
        is_below_root = strstr(path, root) is path and path[root_length] in (0, _SLASH)
        if is_below_root or not has_matching_root:
            relative_path = cast(bytes, cast(int, path) + root_length) if is_below_root and path[1] else b""
            snprintf(cast(bytes, cgroup.directory), _PATH_BYTES, b"%s%s", mount_point, relative_path)
            cgroup.mount_length, cgroup.length = strlen(mount_point), strlen(cast(bytes, cgroup.directory))
            has_matching_root = is_below_root
    fclose(file)


@bootstrap
def locate_cgroups() -> None:
    """Find the directories of the process's memory and CPU cgroups.

    Call this function once, before the domain has a second thread.
    """
    _locate_cgroup(cgroups.memory, b",memory,")
    _locate_cgroup(cgroups.cpu, b",cpu,")


@bootstrap
def _get_parent_length(cgroup: Cgroup, length: int) -> int:
    """Return the path length of the parent of the directory `cgroup.directory[:length]`, or 0 at the mount point."""
    while length > cgroup.mount_length:
        length -= 1
        if cgroup.directory[length] == _SLASH:
            return length
    return 0


@bootstrap
def _open_control_file(cgroup: Cgroup, length: int, file_name: bytes) -> int:
    path = cast(bytes, allocate_local_bytes(_PATH_BYTES))
    snprintf(path, _PATH_BYTES, b"%.*s/%s", length, cgroup.directory, file_name)
    return fopen(path, b"re") if length else 0


@bootstrap
def _read_number(cgroup: Cgroup, length: int, file_name: bytes, template: bytes) -> int:
    """Return the number that the `scanf` format `template` extracts from the file `file_name` of `cgroup`.

    The file's directory is the first `length` bytes of `cgroup.directory`. The result is negative if there is no
    number, as for `max`.
    """
    file, number = _open_control_file(cgroup, length, file_name), -1
    if file:
        fscanf(file, template, take_address(number))
        fclose(file)
    return number


@bootstrap
def _read_memory_statistic(length: int, name: bytes) -> int:
    """Return the field `name` of `memory.stat`, or 0 if it is missing.

    The file's directory is the first `length` bytes of the memory cgroup's directory.
    """
    file, value = _open_control_file(cgroups.memory, length, b"memory.stat"), 0
    if not file:
        return 0
    field_name, is_found = cast(bytes, allocate_local_bytes(_PATH_BYTES)), False
    while not is_found and fscanf(file, b"%4095s %ld", field_name, take_address(value)) == 2:
        is_found = not strcmp(field_name, name)
    fclose(file)
    return value if is_found else 0


@bootstrap
def apply_memory_limit(memory_bytes: int) -> int:
    """Return the lower of `memory_bytes` and the cgroup's memory limit."""
    cgroup = cgroups.memory
    length = limiting_length = cgroup.length
    while length:
        limit = _read_number(cgroup, length, b"memory.limit_in_bytes" if cgroup.is_v1 else b"memory.max", b"%ld")
        if 0 < limit < memory_bytes:
            memory_bytes, limiting_length = limit, length
        length = _get_parent_length(cgroup, length)
    cgroups.limiting_length = limiting_length
    # This field also covers the ancestors that a container's mount hides.
    limit = _read_memory_statistic(cgroup.length, b"hierarchical_memory_limit") if cgroup.is_v1 else 0
    return min(limit, memory_bytes) if limit > 0 else memory_bytes


@bootstrap
def read_memory_usage() -> int:
    """Return the usage of the cgroup whose limit `apply_memory_limit` found, less the reclaimable file cache."""
    cgroup, length = cgroups.memory, cgroups.limiting_length
    usage = _read_number(cgroup, length, b"memory.usage_in_bytes" if cgroup.is_v1 else b"memory.current", b"%ld")
    usage -= _read_memory_statistic(length, b"total_inactive_file" if cgroup.is_v1 else b"inactive_file")
    usage -= _read_memory_statistic(length, b"total_active_file" if cgroup.is_v1 else b"active_file")
    return max(usage, 0)


@bootstrap
def apply_cpu_limit(processor_count: int) -> int:
    """Return the lower of `processor_count` and the cgroup's CPU quota, rounded up to whole processors."""
    cgroup = cgroups.cpu
    length = cgroup.length
    while length:
        quota = _read_number(cgroup, length, b"cpu.cfs_quota_us" if cgroup.is_v1 else b"cpu.max", b"%ld")
        if quota > 0:
            file_name = b"cpu.cfs_period_us" if cgroup.is_v1 else b"cpu.max"
            period = _read_number(cgroup, length, file_name, b"%ld" if cgroup.is_v1 else b"%*d %ld")
            if period > 0:
                processor_count = min(processor_count, (quota + period - 1) // period)
        length = _get_parent_length(cgroup, length)
    return processor_count
