//! A software AMD GPU behind the real KFD interface.
