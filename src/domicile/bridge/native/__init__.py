"""The part of the bridge that CPython calls, in native Python. It uses only the stable ABI."""
