"""The IR: its nodes, its builder, and its printer to LLVM text."""
