"""Access checks on the framework methods that a host can deny. See `docs/internals/hosting.md`."""
