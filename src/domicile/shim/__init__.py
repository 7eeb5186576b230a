"""Selects or fetches the framework, and resolves an application's assemblies and settings."""

import time

IMPORTED_AT = time.time_ns()  # The approximate time at which this process began to read Domicile's source.
