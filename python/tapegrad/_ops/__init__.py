"""The ops that are written in Python: those that are a line of others, and those that PyTorch gives several meanings.

As in the extension's tables, a function whose first parameter is `input` is also a method of `Tensor`.
"""
