//! Facts about AMD GPU architectures, with no I/O.
