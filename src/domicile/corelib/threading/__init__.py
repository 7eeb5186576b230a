"""`System.Threading`."""
