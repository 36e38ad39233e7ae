//! Typed values as text, and conditions on them.
