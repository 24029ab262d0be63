"""ONNX, opsets 7 and later: the file, a table of rules by operator family, and the fallback."""
