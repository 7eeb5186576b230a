"""The front end for native Python."""
