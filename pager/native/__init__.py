"""The C extension that moves bytes without the interpreter. `_core.pyi` is its interface."""
