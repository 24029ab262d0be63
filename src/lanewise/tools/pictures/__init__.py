"""Pictures into tensors, and tensors into pictures."""
