"""Host protection: checks protected calls and reflection against the host's deny list and the caller's trust level."""
