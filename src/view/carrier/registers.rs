//! The x86 registers that a wave seems to have.

use super::address::{Region, Window};
use super::windows::View;
use super::{Dialect, stack};
use crate::symbols::dwarf::Entry;
use crate::symbols::result;

/// The registers that mean something. All others are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// The wave's pc.
    pub rip: u64,
    /// The innermost record of the synthetic stack.
    pub rsp: u64,
    /// The window on the wave and lane.
    pub rbx: u64,
    /// The innermost frame's slots within that window.
    pub rbp: u64,
    /// The innermost frame's base within that window.
    pub r12: u64,
    /// With `rdx`, `xmm0` and `xmm1`: just after a return, the result as x86-64 would have it.
    pub rax: u64,
    pub rdx: u64,
    pub xmm0: u128,
    pub xmm1: u128,
}

impl View<'_> {
    /// The registers of the view's wave and lane.
    pub fn registers(&self, dialect: Dialect) -> Registers {
        let depth = self.frames.len() - 1;
        let [rip, rbp, r12] = stack::saved(&self.frames[0], depth);
        // lldb sees a new lane only if the frame is new. gdb's MI and DAP lose a frame that moves.
        let stack = match dialect {
            Dialect::Gdb => Window {
                lane: 0,
                ..self.window
            },
            Dialect::Lldb => self.window,
        };
        let mut registers = Registers {
            rip,
            rsp: stack.address(Region::Stack, stack::record(depth)),
            rbx: self.window.untagged(),
            rbp,
            r12,
            ..Registers::default()
        };
        if let ([_, caller, ..], None) = (&self.frames[..], self.catalog.find(rip)) {
            registers.rsp = stack.address(Region::Stack, stack::bare_return_address(depth));
            [_, registers.rbp, registers.r12] = stack::saved(caller, depth - 1);
        }
        if let Some(ty) = self.result_type() {
            registers.rax = self.window.address(Region::Result, 0);
            if let Some(value) = self.result().filter(|value| value.len() <= 16) {
                registers.set_result(ty, value, dialect);
            }
        }
        registers
    }

    /// The result type of the function that the wave has just returned from.
    fn result_type(&self) -> Option<Entry<'_>> {
        let callee = self.returned_from?;
        let loaded = self.catalog.find(callee)?;
        loaded
            .object
            .debug_info()?
            .function_at(loaded.bias.unload(callee))?
            .value_type()
    }

    /// The lane's result of that function, as the client is to see it.
    pub fn result(&self) -> Option<Vec<u8>> {
        let ty = self.result_type()?;
        let location = result::location(ty, self.window.lane)?;
        let mut bytes = vec![0; ty.size()? as usize];
        self.scope(&self.frames[0])
            .read(&location, &mut bytes)
            .ok()?;
        Some(self.show_value(ty, bytes))
    }
}

impl Registers {
    /// Places a result of up to 16 bytes by the System V rules: each half goes to the next SSE
    /// register if it holds only floats, and otherwise to the next integer register.
    pub(super) fn set_result(&mut self, ty: Entry<'_>, mut value: Vec<u8>, dialect: Dialect) {
        let halves = float_halves(ty, value.len(), dialect);
        value.resize(16, 0);
        let mut integers = [&mut self.rax, &mut self.rdx].into_iter();
        let mut floats = Vec::new();
        for (is_float, bytes) in halves.into_iter().zip(value.as_chunks::<8>().0) {
            if is_float {
                floats.push(u128::from(u64::from_le_bytes(*bytes)));
            } else if let Some(register) = integers.next() {
                *register = u64::from_le_bytes(*bytes);
            }
        }
        floats.resize(2, 0);
        // A vector type lies in xmm0 as a whole.
        (self.xmm0, self.xmm1) = (floats[0] | floats[1] << 64, floats[1]);
        if ty.tag() == gimli::DW_TAG_array_type {
            self.xmm0 = value.try_into().map_or(0, u128::from_le_bytes);
        }
    }
}

/// For each 8 bytes of a value of this size, whether they hold only floats.
pub(super) fn float_halves(ty: Entry<'_>, size: usize, dialect: Dialect) -> Vec<bool> {
    let scalars = ty.leaves(64, |it| it.pack().is_some()).unwrap_or_default();
    let is_shown_as_float = |scalar: Entry<'_>| match scalar.pack() {
        Some(pack) => dialect == Dialect::Gdb && pack.format.bits() == 16,
        None => scalar.encoding() == Some(gimli::DW_ATE_float),
    };
    let has_only_floats = |half| {
        let mut within = scalars
            .iter()
            .filter(|(offset, _)| offset / 8 == half)
            .peekable();
        within.peek().is_some() && within.all(|(_, it)| is_shown_as_float(*it))
    };
    (0..size.div_ceil(8) as u64).map(has_only_floats).collect()
}
