"""The number formats of convolutions and matrix products, one a file. `table.py` lists them."""
