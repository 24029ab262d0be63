"""Picture files into frames, and a model's outputs into pictures."""
