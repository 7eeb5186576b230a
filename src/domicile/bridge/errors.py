"""The errors that several modules of the bridge raise."""


class AssignmentError(AttributeError, TypeError):
    """An invalid assignment. It derives from `AttributeError`, as in Python, and from `TypeError`, as in pythonnet."""
