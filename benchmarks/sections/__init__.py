"""Each module measures one section of docs/performance.md."""
