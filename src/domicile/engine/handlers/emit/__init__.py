"""Handlers of the requests of `corelib/emit/`."""
