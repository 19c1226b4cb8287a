"""What any part may need of the process: kernels, threads, Ctrl-C and safe writes."""
