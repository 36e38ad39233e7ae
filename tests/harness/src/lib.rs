//! Drives real gdb and lldb sessions for the tests.
