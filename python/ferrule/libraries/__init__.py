"""Stand-ins for the CUDA binaries of libraries that people train with."""
