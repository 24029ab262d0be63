"""A model for browsers and Node: WebAssembly, its weights, a JavaScript loader and a page."""
