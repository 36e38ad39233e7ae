//! What symbols need from a stopped wave.

use wavestub_arch::{AddressSpace, Family, Register};

use crate::replay;

/// Why a value cannot be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccessError {
    #[error("optimised out")]
    OptimisedOut,
    #[error("lane {0} is inactive, so its registers may hold other values")]
    InactiveLane(u32),
    #[error("the value is computed, not stored, so it cannot be changed")]
    ReadOnly,
    #[error("bad DWARF location: {0}")]
    Expression(#[from] super::expression::ExpressionError),
    /// The wave refused, for the reason given.
    #[error("{0}")]
    Wave(String),
}

/// The launch that a wave belongs to, and its place in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The address of the kernel's first instruction.
    pub kernel_entry: u64,
    /// The address of the kernel's arguments.
    pub kernarg: u64,
    /// The grid's size, in work-items.
    pub grid_size: [u32; 3],
    /// The size of a whole workgroup, in work-items.
    pub workgroup_size: [u32; 3],
    /// Which workgroup the wave is in.
    pub workgroup: [u32; 3],
    /// Which of the workgroup's waves it is.
    pub wave_in_group: u32,
}

impl Launch {
    /// The size of this wave's workgroup, which the grid's edge may cut short: `blockDim`.
    pub fn block_size(&self) -> [u32; 3] {
        std::array::from_fn(|axis| {
            let whole = self.workgroup_size[axis];
            let before = self.workgroup[axis].saturating_mul(whole);
            whole
                .min(self.grid_size[axis].saturating_sub(before))
                .max(1)
        })
    }

    /// The grid's size in workgroups: `gridDim`.
    pub fn block_count(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.grid_size[axis].div_ceil(self.workgroup_size[axis].max(1)))
    }

    /// A lane's place in the workgroup: `threadIdx`. None for a lane that has no work-item.
    pub fn work_item(&self, lane: u32, lanes: u32) -> Option<[u32; 3]> {
        let [x, y, z] = self.block_size();
        let flat = self.wave_in_group.checked_mul(lanes)?.checked_add(lane)?;
        (lane < lanes && flat / x / y < z).then_some([flat % x, flat / x % y, flat / x / y])
    }
}

/// A stopped wave's registers and memory.
pub trait WaveState {
    /// The family of the wave's GPU.
    fn family(&self) -> &'static Family;

    /// 32 or 64.
    fn lanes(&self) -> u32;

    /// The wave's launch, unless the driver did not record it.
    fn launch(&self) -> Option<Launch>;

    /// The space that a generic address leads to, and the address there.
    fn resolve(&self, lane: u32, generic: u64) -> Result<(AddressSpace, u64), AccessError>;

    /// Reads part of a register. Lane `n` of a vector register is at offset `4 * n`.
    fn read_register(
        &self,
        register: Register,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), AccessError>;

    /// Reads all of `bytes`, as `lane` would.
    fn read_memory(
        &self,
        space: AddressSpace,
        lane: u32,
        address: u64,
        bytes: &mut [u8],
    ) -> Result<(), AccessError>;

    /// Runs a function on a copy of the wave. See [`replay::call`].
    fn call(&self, _: &replay::Call) -> Result<Vec<u32>, AccessError> {
        Err(no_calls())
    }

    /// See [`replay::free_stack`].
    fn free_stack(&self) -> Result<u64, AccessError> {
        Err(no_calls())
    }

    /// Undoes [`Self::resolve`].
    fn to_generic(&self, _lane: u32, _: AddressSpace, _address: u64) -> Result<u64, AccessError> {
        Err(no_calls())
    }

    /// A whole register that is not a vector, such as the pc or `exec`.
    fn scalar(&self, register: Register) -> Result<u64, AccessError> {
        let mut bytes = [0; 8];
        self.read_register(register, 0, &mut bytes[..register.size().min(8)])?;
        Ok(u64::from_le_bytes(bytes))
    }
}

fn no_calls() -> AccessError {
    AccessError::Wave("this wave cannot make calls".into())
}
