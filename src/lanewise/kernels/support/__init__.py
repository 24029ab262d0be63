"""What kernels share: how they address images and strided tensors, and how they walk them in tiles."""
