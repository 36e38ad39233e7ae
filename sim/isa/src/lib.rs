//! The amdgcn instruction interpreter of wavesim.
