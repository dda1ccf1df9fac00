"""A GPU that is not there: our kernels' own source built for the host, behind as much of CuPy as we use."""
