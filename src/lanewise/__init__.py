"""A CPU inference engine for convolutional networks."""
