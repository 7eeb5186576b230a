"""Handlers of the queries of `corelib/reflection/`, with one handler module per module of that package."""
