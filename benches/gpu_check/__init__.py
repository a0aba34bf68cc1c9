"""Checks tenure on this machine's GPU, and compares it with PyTorch's own allocator. See docs/gpu.md."""
