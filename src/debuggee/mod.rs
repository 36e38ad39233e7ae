//! debuggee
