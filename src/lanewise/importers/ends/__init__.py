"""A `Preprocess` and `Boxes` become operations of the parsed model, and so take the common path."""
