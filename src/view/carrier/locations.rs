//! The locations that a client is given: a register or two plus a constant, and at most one
//! indirection, so that gdb can compile them into conditions.

use std::ops::Range;

use gimli::write::{Address, Expression, Location, LocationList};

use super::address::{Region, TAG};
use super::slots::{self, Slots};
use super::{Dialect, stack};
use crate::symbols::dwarf::Entry;
use crate::symbols::variable::{Recipe, Whereabouts};
use crate::symbols::{ElfAddress, Loaded};

/// A variable's `DW_AT_location`.
pub enum Place {
    Always(Expression),
    /// With gaps where it is optimised out.
    Listed {
        list: LocationList,
        in_pieces: bool,
    },
}

/// The address `offset` bytes into the lane's window.
pub fn in_window(offset: u64) -> Expression {
    let mut code = Expression::new();
    code.op_breg(stack::WINDOW, (TAG + offset) as i64);
    code
}

fn in_frame(register: gimli::Register, offset: u64) -> Expression {
    let mut code = Expression::new();
    add_in_frame(&mut code, register, offset);
    code
}

fn add_in_frame(code: &mut Expression, register: gimli::Register, offset: u64) {
    code.op_breg(stack::WINDOW, (TAG + offset) as i64);
    code.op_breg(register, 0);
    code.op(gimli::DW_OP_plus);
}

/// lldb wants an address to lie in one of the image's sections, and a part has none for data.
fn global(loaded: &Loaded, address: ElfAddress) -> Expression {
    let (mut code, address) = (Expression::new(), loaded.bias.load(address));
    if loaded.object.is_large() {
        code.op_constu(address);
    } else {
        code.op_addr(Address::Constant(address));
    }
    code
}

/// Every function's `DW_AT_frame_base`: its true one, seen through the window.
pub fn frame_base() -> Expression {
    in_frame(stack::BASE, 0)
}

/// Where the client is to look for a variable; none if it is never anywhere.
pub fn place(
    loaded: &Loaded,
    variable: Entry<'_>,
    slots: &Slots,
    dialect: Dialect,
) -> Option<Place> {
    let express = |recipe: &Recipe| {
        let slot = slots.offset(variable);
        let mut code = Expression::new();
        match recipe {
            // The client has DW_AT_const_value.
            Recipe::Constant(_) => return None,
            // lldb shows 0 for a part that it cannot read, and for an empty piece.
            _ if dialect == Dialect::Lldb && holes(recipe).is_some() => return None,
            Recipe::Global(address) => {
                code = global(loaded, *address);
                // At a bare address gdb allows for a copy relocation, and takes the host's
                // stand-in of the same name if that is a global symbol, as with `-fgpu-rdc`.
                if dialect == Dialect::Gdb {
                    code.op(gimli::DW_OP_nop);
                }
            }
            Recipe::Managed(pointer) => {
                code = global(loaded, *pointer);
                code.op_deref();
            }
            _ if slots::is_narrow_pointer(variable) => code = in_frame(stack::SLOTS, slot?),
            Recipe::Stack(offset) => code.op_fbreg((*offset).into()),
            Recipe::Shared(_) => {
                code = in_window(Region::Shared.start() + slots::shared_offset(loaded, variable));
                code.op_deref();
            }
            Recipe::Pointed(_) => {
                code = in_frame(stack::SLOTS, slot?);
                code.op_deref();
            }
            Recipe::Computed { .. } | Recipe::Argument(_) => {
                code = match holes(recipe) {
                    Some(holes) => around_holes(slot?, variable.ty()?.size()?, holes),
                    None => in_frame(stack::SLOTS, slot?),
                };
            }
        }
        Some(code)
    };
    match loaded.object.work_out(variable) {
        Whereabouts::Always(recipe) => express(&recipe).map(Place::Always),
        Whereabouts::During(stretches) => {
            let in_pieces = stretches
                .iter()
                .any(|(_, recipe)| holes(recipe).is_some() && dialect == Dialect::Gdb);
            let mut merged: Vec<(Range<u64>, Expression)> = Vec::new();
            for (code, recipe) in stretches {
                let code = loaded.bias.load(code.start)..loaded.bias.load(code.end);
                match (express(&recipe), merged.last_mut()) {
                    (None, _) => {}
                    (Some(data), Some((last, same))) if last.end == code.start && *same == data => {
                        last.end = code.end
                    }
                    (Some(data), _) => merged.push((code, data)),
                }
            }
            let list = merged.into_iter().map(|(code, data)| Location::StartEnd {
                begin: Address::Constant(code.start),
                end: Address::Constant(code.end),
                data,
            });
            (list.len() > 0).then(|| Place::Listed {
                list: LocationList(list.collect()),
                in_pieces,
            })
        }
    }
}

/// The bytes that are optimised out, if only some are.
fn holes(recipe: &Recipe) -> Option<&[Range<u64>]> {
    match recipe {
        Recipe::Computed { holes, .. } if !holes.is_empty() => Some(holes),
        _ => None,
    }
}

/// A slot in pieces, with an empty one for each hole.
fn around_holes(slot: u64, size: u64, holes: &[Range<u64>]) -> Expression {
    let mut code = Expression::new();
    let mut at = 0;
    for hole in holes.iter().chain([&(size..size)]) {
        if at < hole.start {
            add_in_frame(&mut code, stack::SLOTS, slot + at);
            code.op_piece(hole.start - at);
        }
        if !hole.is_empty() {
            code.op_piece(hole.end - hole.start);
        }
        at = hole.end;
    }
    code
}
