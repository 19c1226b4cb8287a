"""Values to codes, codes to cells, and the compiled kernels."""
