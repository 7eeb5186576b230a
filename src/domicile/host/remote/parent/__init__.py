"""The parent side of process isolation. It validates every message, since the child may be malicious."""
