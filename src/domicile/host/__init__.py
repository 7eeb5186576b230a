"""Hosting of domains: embedded in this process, as the process's only program (`programs/`), or in a child
(`remote/`).
"""

from domicile.shim.platforms import require_supported_platform

require_supported_platform()  # Runs first, since other imports may fail on an unsupported platform.
