//! Tests of the interpreter alone, on code that LLVM assembles or disassembles.

mod bench;
mod decoding;
mod instructions;
mod traps;
