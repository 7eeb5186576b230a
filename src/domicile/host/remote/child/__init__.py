"""The child side of process isolation, which runs the domain in a sandbox."""
