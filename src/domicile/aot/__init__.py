"""The ahead-of-time compiler: reachability analysis, and output of a binary that contains only the reachable code."""
