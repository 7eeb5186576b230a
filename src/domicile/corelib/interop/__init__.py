"""VM services for P/Invoke, `Marshal` and `NativeLibrary`."""
