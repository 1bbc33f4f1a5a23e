"""The parts of `fw.jit` that import PyTorch. They are loaded when they are first needed."""
