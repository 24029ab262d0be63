"""The web suite: exports for WebAssembly against the runtimes of npm, in Chromium."""
