"""TFLite: the file, and a table of rules by operator family. Tensors keep their NHWC axes."""
