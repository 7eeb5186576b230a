"""Process isolation: a domain in a child process. The child trusts the parent; the parent validates every message."""
