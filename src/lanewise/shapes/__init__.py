"""Sizes that may differ from call to call, and the record of the arithmetic that planning does on them."""
