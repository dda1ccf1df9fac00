"""An emulated GPU: our CUDA source compiled for the host, behind the part of CuPy that we use."""
