//! A call that gdb has set up by x86-64's rules, made by the GPU's.

use super::address::{Region, Window, is_window};
use super::pointers::generic_pointers;
use super::registers::float_halves;
use super::{Dialect, Error, Registers, Windows};
use crate::gpu::{GpuState, Lane, WaveId};
use crate::symbols::call::{Argument, Callee};
use crate::symbols::dwarf::Entry;
use crate::symbols::{AccessError, Catalog};

/// The most bytes that gdb may push, and the largest value that goes in registers.
const MOST_PUSHED: usize = 1 << 16;
const LARGEST_IN_REGISTERS: usize = 16;

/// The x86 registers at a function's first instruction.
pub struct Entrance {
    pub rip: u64,
    pub rsp: u64,
    /// rdi, rsi, rdx, rcx, r8 and r9; and xmm0 to xmm7.
    pub integers: Vec<u64>,
    pub floats: Vec<u128>,
}

type Source<'a> = (&'a GpuState, &'a Catalog);

impl Windows {
    /// Takes a write, if it is to the synthetic stack.
    pub fn push(&mut self, address: u64, bytes: &[u8]) -> bool {
        let fits = matches!(Window::decode(address), Some((_, Region::Stack, _)))
            && self.pushed.len() + bytes.len() <= MOST_PUSHED;
        self.pushed
            .extend((address..).zip(bytes.iter().copied()).filter(|_| fits));
        fits
    }

    pub fn forget_pushed(&mut self) {
        self.pushed.clear();
    }

    /// Gives the result registers, with `rip` and `rsp` as they are after the return.
    pub fn call(
        &mut self,
        source: Source,
        wave: WaveId,
        lane: Lane,
        mut entrance: Entrance,
    ) -> Result<Registers, Error> {
        let (gpu, catalog) = source;
        let window = Window {
            handle: self.waves.handle(gpu, wave)?,
            lane: lane.0.into(),
        };
        let function = catalog
            .find(entrance.rip)
            .and_then(|it| Some((it, it.function_at(entrance.rip)?)));
        let (loaded, symbol) = function.ok_or_else(|| {
            AccessError::Wave("a wave can call only the functions of its GPU code".into())
        })?;
        let callee = Callee::of(loaded, symbol)?;
        let result_type = callee.entry.value_type();
        let is_large = result_type.and_then(Entry::size) > Some(LARGEST_IN_REGISTERS as u64);
        let result_address = is_large.then(|| entrance.integers.remove(0));
        let rip = bytemuck::pod_read_unaligned(&self.read_whole(source, entrance.rsp, 8)?);
        let mut registers = Registers {
            rip,
            rsp: entrance.rsp.wrapping_add(8),
            ..Registers::default()
        };
        entrance.rsp = registers.rsp;
        let mut arguments = Vec::new();
        for ty in callee.parameters() {
            let bytes = self.take_argument(source, &mut entrance, ty)?;
            arguments.push(self.true_argument(source, window, ty, bytes)?);
        }
        let view = self.view(gpu, catalog, window)?;
        let bytes = callee.call(&view.wave, catalog, window.lane, arguments)?;
        match (
            result_type.map(|ty| (ty, view.show_value(ty, bytes))),
            result_address,
        ) {
            (Some((_, bytes)), Some(address)) => {
                self.push(address, &bytes);
                registers.rax = address;
            }
            (Some((ty, bytes)), None) => registers.set_result(ty, bytes, Dialect::Gdb),
            (None, _) => {}
        }
        Ok(registers)
    }

    fn read_whole(
        &mut self,
        (gpu, catalog): Source,
        address: u64,
        length: usize,
    ) -> Result<Vec<u8>, Error> {
        let (mut bytes, mut done) = (vec![0; length.min(MOST_PUSHED)], 0);
        while done < bytes.len() {
            done += self.read(
                gpu,
                catalog,
                address.wrapping_add(done as u64),
                &mut bytes[done..],
            )?;
        }
        Ok(bytes)
    }

    /// The next argument as gdb has it: from the registers if they have room, else from the stack.
    fn take_argument(
        &mut self,
        source: Source,
        entrance: &mut Entrance,
        ty: Entry,
    ) -> Result<Vec<u8>, Error> {
        let size = if ty.is_indirection() {
            8
        } else {
            ty.size().unwrap_or(0).min(MOST_PUSHED as u64) as usize
        };
        let halves = float_halves(ty, size, Dialect::Gdb);
        let floats = halves.iter().filter(|it| **it).count();
        if size > LARGEST_IN_REGISTERS
            || floats > entrance.floats.len()
            || halves.len() - floats > entrance.integers.len()
        {
            let address = entrance.rsp;
            entrance.rsp = address.wrapping_add(size.next_multiple_of(8) as u64);
            return self.read_whole(source, address, size);
        }
        if ty.tag() == gimli::DW_TAG_array_type && !entrance.floats.is_empty() {
            return Ok(entrance.floats.remove(0).to_le_bytes()[..size].into());
        }
        let half = |is_float| {
            if is_float {
                entrance.floats.remove(0) as u64
            } else {
                entrance.integers.remove(0)
            }
        };
        Ok(halves
            .into_iter()
            .map(half)
            .flat_map(u64::to_le_bytes)
            .take(size)
            .collect())
    }

    /// Turns window addresses back. What one names that is in no memory of the wave is copied.
    fn true_argument(
        &mut self,
        source: Source,
        window: Window,
        ty: Entry,
        mut bytes: Vec<u8>,
    ) -> Result<Argument, Error> {
        let (gpu, catalog) = source;
        let (mut held, mut wrap): (_, fn(_) -> _) = (ty, Argument::Value);
        if let Some(space) = ty.pointer_space() {
            let shown = bytemuck::pod_read_unaligned(&bytes);
            match (
                self.view(gpu, catalog, window)?.restore(gpu, space, shown),
                ty.value_type(),
            ) {
                (Err(_), Some(target)) if is_window(shown) => {
                    bytes = self.read_whole(source, shown, target.size().unwrap_or(0) as usize)?;
                    (held, wrap) = (target, Argument::Temporary);
                }
                (pointer, _) => return Ok(Argument::Value(pointer?.to_le_bytes().into())),
            }
        }
        let pointers = generic_pointers(held);
        self.view(gpu, catalog, window)?
            .restore_pointers(gpu, &mut bytes, |at| pointers.contains(&at))?;
        Ok(wrap(bytes))
    }
}
