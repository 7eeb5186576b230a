"""The native Python that runs alongside managed code. It needs CPython only for queries whose results are not cached.

|gc/, threading/, control/                             The heap; threads and waits; host control
|arrays, casts, delegates, dispatch, statics           Helpers that compiled IL calls
|exceptions, throw_helpers, stacks, crashes            Exception dispatch and stack walking
|queries, images, tiering, call_profiling, debugging   The interface to the engine
|arenas, unloading, root_paths                         Collectible code, and diagnosis of what retains it
|domain, address_list, hashing, text, configuration    Shared utilities
|libc, os_services, cgroups, libraries                 The operating system
"""
