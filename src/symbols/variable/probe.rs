//! Learns what kind of place an expression names by running it on made-up waves.

use std::ops::Range;

use wavestub_arch::{AddressSpace, Family, Register};

use super::Recipe;
use crate::symbols::dwarf::{Attribute, Entry};
use crate::symbols::expression::{Context, Expression, Passing};
use crate::symbols::{AccessError, ElfAddress, Location, Symbol};

/// Two frame bases, far enough from 0 that a negative offset does not wrap.
const BASES: [u32; 2] = [0x10_0000, 0x20_0000];
/// The most scalars of one variable that are told apart from its padding.
const MOST_SCALARS: usize = 4096;

/// A wave of which only the frame base is known.
struct Probe {
    base: u32,
    base_register: Option<Register>,
    lanes: u32,
    scale: u32,
    /// Whether the expression read anything else.
    guessed: bool,
}

impl Context for Probe {
    fn lane(&self) -> u32 {
        0
    }

    fn lanes(&self) -> u32 {
        self.lanes
    }

    fn load(&self, address: ElfAddress) -> u64 {
        address.0
    }

    fn frame_base(&mut self) -> Result<u32, AccessError> {
        Ok(self.base)
    }

    fn stack_scale(&self) -> u32 {
        self.scale
    }

    fn read(&mut self, location: &Location, bytes: &mut [u8]) -> Result<(), AccessError> {
        if let (
            &Location::Register {
                register,
                offset: 0,
            },
            4,
        ) = (location, bytes.len())
            && Some(register) == self.base_register
        {
            bytes.copy_from_slice(&(self.base * self.scale).to_le_bytes());
        } else {
            self.guessed = true;
            // Not zero, which the expression might divide by.
            bytes.fill(1);
        }
        Ok(())
    }
}

/// The simplest recipe that says what `expression` says. None if it gives nothing to show.
pub fn classify(
    expression: Expression,
    variable: Entry<'_>,
    function: Option<&Symbol>,
    family: &Family,
) -> Option<Recipe> {
    let base_register = base_register(variable);
    let run = |base, lanes| {
        let scale = if family.flat_scratch { 1 } else { lanes };
        let mut probe = Probe {
            base,
            base_register,
            lanes,
            scale,
            guessed: false,
        };
        let location = expression.evaluate(&mut probe);
        let location = location.inspect_err(|error| log::debug!("{variable:?}: {error}"));
        Some((location.ok()?, probe.guessed))
    };
    // AMD's expressions unscale the frame base by a constant, which suits one wave size.
    for lanes in [64, 32] {
        let [first, second] = BASES.map(|base| match run(base, lanes)? {
            (Location::Memory { space, address }, false) => Some((space, address)),
            _ => None,
        });
        let (Some((space, first)), Some((_, second))) = (first, second) else {
            break;
        };
        let moved = second.wrapping_sub(first);
        match space {
            AddressSpace::Global | AddressSpace::Generic if moved == 0 && first != 0 => {
                return Some(Recipe::Global(ElfAddress(first)));
            }
            AddressSpace::Global | AddressSpace::Generic => return None,
            AddressSpace::Local if moved == 0 => return Some(Recipe::Shared(Some(first as u32))),
            AddressSpace::PrivateLane if moved == u64::from(BASES[1] - BASES[0]) => {
                return Some(Recipe::Stack((first as u32).wrapping_sub(BASES[0]) as i32));
            }
            AddressSpace::PrivateLane if moved == 0 && function?.is_kernel => {
                return Some(Recipe::Stack(first as i32));
            }
            _ => {}
        }
    }
    let ty = variable.value_type()?;
    let (location, _) = run(BASES[0], 64)?;
    if matches!(location, Location::Memory { .. }) {
        return Some(Recipe::Pointed(expression));
    }
    let holes = without_padding(location.holes(ty.size()?), ty)?;
    Some(Recipe::Computed { expression, holes })
}

/// The register that the variable's function counts its stack variables from.
fn base_register(variable: Entry<'_>) -> Option<Register> {
    let Attribute::Expression(code) = variable.function()?.own(gimli::DW_AT_frame_base)? else {
        return None;
    };
    let base = Expression::decode(code, variable.unit(), Passing::Direct).ok()?;
    base.registers().next()
}

/// The bytes of those scalars of `ty` that `holes` touch. None if that is all of them.
fn without_padding(holes: Vec<Range<u64>>, ty: Entry<'_>) -> Option<Vec<Range<u64>>> {
    if holes.is_empty() {
        return Some(holes);
    }
    let mut missing: Vec<Range<u64>> = Vec::new();
    let mut any_left = false;
    for (offset, scalar) in ty.scalars(MOST_SCALARS)? {
        let bytes = offset..offset.checked_add(scalar.size()?)?;
        let touched = holes
            .iter()
            .any(|hole| hole.start < bytes.end && bytes.start < hole.end);
        match missing.last_mut() {
            _ if !touched => any_left = true,
            Some(last) if last.end >= bytes.start => last.end = last.end.max(bytes.end),
            _ => missing.push(bytes),
        }
    }
    any_left.then_some(missing)
}
