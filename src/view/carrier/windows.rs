//! Serves reads and writes of window addresses from the true locations.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use wavestub_arch::AddressSpace;

use super::address::{Handle, REGION_BYTES, Region, Window};
use super::pointers::{self, Known};
use super::slots::{self, LINE_BYTES, Slots};
use super::waves::Waves;
use super::{Coordinates, Dialect, Error, Registers, builtins, stack};
use crate::gpu::{Gpu, GpuState, Lane, WatchScope, WaveId};
use crate::symbols::dwarf::Entry;
use crate::symbols::variable::Recipe;
use crate::symbols::{
    AccessError, Catalog, Frame, Loaded, Location, Scope, Stopped, Storage, WaveState, unwind,
    value,
};

/// The windows on one process's waves.
#[derive(Default)]
pub struct Windows {
    pub(super) waves: Waves,
    frames: HashMap<Handle, Rc<[Frame]>>,
    /// What gdb has written to the synthetic stack for a call, by address.
    pub(super) pushed: HashMap<u64, u8>,
    /// By the address of their function.
    slots: RefCell<HashMap<u64, Rc<Slots>>>,
    /// Those of the lane last looked at.
    pointers: Option<(Window, Rc<OnceCell<Known>>)>,
}

/// One lane of a stopped wave, with all that it takes to show it.
pub struct View<'a> {
    pub id: WaveId,
    pub window: Window,
    pub wave: Stopped<'a>,
    pub catalog: &'a Catalog,
    /// Innermost first; at least one.
    pub frames: Rc<[Frame]>,
    /// An address in the function that the wave has just returned from.
    pub returned_from: Option<u64>,
    slots: &'a RefCell<HashMap<u64, Rc<Slots>>>,
    pointers: Rc<OnceCell<Known>>,
}

/// A variable that is seen through a slot.
pub struct Slot<'a> {
    pub scope: Scope<'a>,
    pub loaded: &'a Loaded,
    pub variable: Entry<'a>,
    pub location: Location,
    /// Whether its value is the launch's, and so the same in every lane.
    pub is_argument: bool,
    /// Whether the slot holds the variable's address, not its value.
    pub indirect: bool,
    /// The bytes that are optimised out.
    holes: Vec<Range<u64>>,
}

impl Windows {
    /// Forgets what was worked out from the waves' state. Call it whenever that may change.
    pub fn invalidate(&mut self) {
        self.frames.clear();
        self.slots.get_mut().clear();
        self.pointers = None;
    }

    /// The x86 registers of a stopped wave with `lane` in focus.
    pub fn registers(
        &mut self,
        gpu: &GpuState,
        catalog: &Catalog,
        wave: WaveId,
        lane: Lane,
        dialect: Dialect,
    ) -> Result<Registers, Error> {
        let window = Window {
            handle: self.waves.handle(gpu, wave)?,
            lane: lane.0.into(),
        };
        Ok(self.view(gpu, catalog, window)?.registers(dialect))
    }

    /// A wave's coordinates, if they are known.
    pub fn coordinates(&mut self, gpu: &GpuState, id: WaveId) -> Option<Coordinates> {
        let wave = Stopped::new(gpu, id).ok()?;
        Some(Coordinates {
            handle: self.waves.handle(gpu, id).ok()?,
            launch: wave.launch()?,
            lanes: wave.lanes(),
        })
    }

    /// The window address for a generic one that leads into `lane`'s LDS or private memory, or
    /// into that of the lane that it names.
    pub fn through_aperture(
        &mut self,
        gpu: &GpuState,
        wave: WaveId,
        lane: Lane,
        address: u64,
    ) -> Option<u64> {
        let (wave, lane) = gpu.owner_of(wave, address).unwrap_or((wave, lane));
        let (space, offset) = gpu.resolve_generic(wave, lane, address).ok()?;
        let window = Window {
            handle: self.waves.handle(gpu, wave).ok()?,
            lane: lane.0.into(),
        };
        matches!(space, AddressSpace::Local | AddressSpace::PrivateLane)
            .then(|| window.address(Region::Raw(space), offset))
    }

    /// Undoes that, for an address within a live wave's memory. Other data hardly has such bits.
    pub fn generic_address(
        &mut self,
        gpu: &GpuState,
        catalog: &Catalog,
        shown: u64,
    ) -> Option<u64> {
        let (window, Region::Raw(space) | Region::Typed(space), offset) = Window::decode(shown)?
        else {
            return None;
        };
        let view = self.view(gpu, catalog, window).ok()?;
        (offset <= size_of(gpu, view.id, space).ok()?)
            .then(|| view.restore(gpu, AddressSpace::Generic, shown).ok())?
    }

    /// The wave that a window address names, if it is still remembered.
    pub fn wave_at(&self, address: u64) -> Option<WaveId> {
        self.waves.id(Window::decode(address)?.0.handle)
    }

    /// The memory behind a window address, for a watchpoint.
    pub fn backing(
        &mut self,
        gpu: &GpuState,
        catalog: &Catalog,
        address: u64,
    ) -> Result<(WatchScope, u64), Error> {
        let (window, region, offset) = Window::decode(address).ok_or(Error::Unmapped(address))?;
        let view = self.view(gpu, catalog, window)?;
        let location = match region {
            Region::Raw(space) | Region::Typed(space) => Location::Memory {
                space,
                address: offset,
            },
            Region::Slots(depth) => {
                let (slot, skip) = view.slot(depth, offset)?;
                slot.location.offset(skip)
            }
            _ => Location::Undefined,
        };
        let Location::Memory {
            space,
            address: found,
        } = location
        else {
            return Err(Error::NotInMemory(address));
        };
        match space {
            AddressSpace::Local => Ok((WatchScope::Local(view.id), found)),
            AddressSpace::PrivateLane => {
                Ok((WatchScope::Private(view.id, Lane(window.lane as u8)), found))
            }
            _ => Err(Error::NotInMemory(address)),
        }
    }

    /// The local variable that a window address names, with its wave and lane.
    pub fn variable(
        &mut self,
        gpu: &GpuState,
        catalog: &Catalog,
        address: u64,
    ) -> Option<(WaveId, Lane, value::Handle)> {
        let (window, Region::Slots(depth), offset) = Window::decode(address)? else {
            return None;
        };
        let view = self.view(gpu, catalog, window).ok()?;
        let (slot, _) = view.slot(depth, offset).ok()?;
        let is_own = |frame: &_| std::ptr::eq(frame, slot.scope.frame);
        let callers = view.frames.iter().rev().position(is_own)?;
        Some((
            view.id,
            Lane(window.lane as u8),
            value::Handle::of(slot.variable, slot.scope.frame.site(), callers)?,
        ))
    }

    /// Reads at a window address. Gives how many bytes there were, which is at least one.
    pub fn read(
        &mut self,
        gpu: &GpuState,
        catalog: &Catalog,
        address: u64,
        bytes: &mut [u8],
    ) -> Result<usize, Error> {
        let unmapped = || Error::Unmapped(address);
        let (window, region, offset) = Window::decode(address).ok_or_else(unmapped)?;
        let length = bytes.len().min((REGION_BYTES - offset) as usize);
        let bytes = &mut bytes[..length];
        let view = self.view(gpu, catalog, window)?;
        let (value, skip) = match region {
            Region::Void => return Err(unmapped()),
            Region::Stack => {
                stack::read(&view.frames, offset, bytes);
                for (at, byte) in (address..).zip(bytes) {
                    *byte = self.pushed.get(&at).copied().unwrap_or(*byte);
                }
                return Ok(length);
            }
            Region::Raw(space) | Region::Typed(space) => {
                let size = size_of(gpu, view.id, space)?;
                let end = size.min(offset + length as u64);
                if offset >= end {
                    return Err(unmapped());
                }
                // A pointer may straddle either end.
                let start = (offset - offset % 4).saturating_sub(4);
                let mut value = vec![0; (size.min(end + 8) - start) as usize];
                let read = |address, bytes: &mut [u8]| {
                    view.wave.read_memory(space, window.lane, address, bytes)
                };
                // In the past, some bytes can be unknown, and those next to them known.
                if gpu.shows_past(view.id) {
                    read(start, &mut value).unwrap_or_default();
                    read(
                        offset,
                        &mut value[(offset - start) as usize..(end - start) as usize],
                    )?;
                } else {
                    read(start, &mut value)?;
                }
                if region == Region::Typed(space) {
                    view.show_memory(space, start, &mut value);
                }
                // lldb makes no use of a line that is cut short.
                if offset % LINE_BYTES == 0 && length as u64 == LINE_BYTES {
                    value.resize((offset - start) as usize + length, 0);
                }
                (value, offset - start)
            }
            Region::Kernarg => {
                let kernarg = view.wave.launch().ok_or_else(unmapped)?.kernarg;
                view.wave.read_memory(
                    AddressSpace::Global,
                    0,
                    kernarg.wrapping_add(offset),
                    bytes,
                )?;
                return Ok(length);
            }
            Region::Builtins => (
                padded(builtins::value(&view, offset / LINE_BYTES)?),
                offset % LINE_BYTES,
            ),
            Region::Shared => (
                padded(view.shared_address(offset).ok_or_else(unmapped)?),
                offset % LINE_BYTES,
            ),
            Region::Result => (padded(view.result().ok_or_else(unmapped)?), offset),
            Region::Slots(depth) => {
                let (slot, skip) = view.slot(depth, offset)?;
                (view.read_slot(&slot, skip)?, skip)
            }
        };
        let value = value
            .get(skip as usize..)
            .filter(|rest| !rest.is_empty())
            .ok_or_else(unmapped)?;
        let length = length.min(value.len());
        bytes[..length].copy_from_slice(&value[..length]);
        Ok(length)
    }

    /// Writes at a window address.
    pub fn write(
        &mut self,
        gpu: &mut Gpu,
        catalog: &Catalog,
        address: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let (window, region, offset) = Window::decode(address).ok_or(Error::Unmapped(address))?;
        let view = self.view(gpu, catalog, window)?;
        let mut bytes = bytes.to_vec();
        let runs = match region {
            Region::Raw(space) | Region::Typed(space) => {
                view.restore_pointers(gpu, &mut bytes, |at| {
                    region == Region::Typed(space)
                        && view.known_pointers().contains(&(space, offset + at as u64))
                })?;
                vec![(
                    bytes.len(),
                    Storage::Memory {
                        space,
                        lane: window.lane,
                        address: offset,
                    },
                )]
            }
            Region::Slots(depth) => {
                let (slot, skip) = view.slot(depth, offset)?;
                view.restore_slot(gpu, &slot, skip, &mut bytes)?;
                slot.scope
                    .storage(&slot.location.offset(skip), bytes.len())?
            }
            _ => return Err(AccessError::ReadOnly.into()),
        };
        let wave = view.id;
        self.invalidate();
        Ok(Storage::write(&runs, gpu, wave, &bytes)?)
    }

    pub(super) fn view<'a>(
        &'a mut self,
        gpu: &'a GpuState,
        catalog: &'a Catalog,
        window: Window,
    ) -> Result<View<'a>, Error> {
        let unmapped = || Error::Unmapped(window.address(Region::Builtins, 0));
        let id = self.waves.id(window.handle).ok_or_else(unmapped)?;
        let wave = Stopped::new(gpu, id)?;
        if window.lane >= wave.lanes() {
            return Err(unmapped());
        }
        let frames = match self.frames.get(&window.handle) {
            Some(frames) => frames.clone(),
            None => {
                let frames: Rc<[Frame]> = unwind::frames(&wave, catalog)?.into();
                self.waves.note_calls(window.handle, &frames);
                self.frames.insert(window.handle, frames.clone());
                frames
            }
        };
        self.pointers.take_if(|(last, _)| *last != window);
        let (_, pointers) = self.pointers.get_or_insert_with(|| (window, Rc::default()));
        Ok(View {
            id,
            window,
            wave,
            catalog,
            returned_from: self.waves.returned_from(window.handle, &frames),
            frames,
            slots: &self.slots,
            pointers: pointers.clone(),
        })
    }
}

/// How many bytes a wave has in a space.
fn size_of(gpu: &GpuState, id: WaveId, space: AddressSpace) -> Result<u64, Error> {
    let wave = gpu.wave(id)?;
    Ok(match space {
        AddressSpace::Local => wave.lds_size().into(),
        AddressSpace::PrivateWave => gpu.private_size(id)? * u64::from(wave.lanes()),
        _ => gpu.private_size(id)?,
    })
}

/// Fills up the last line, which saves lldb asking for the rest of it.
fn padded(mut value: Vec<u8>) -> Vec<u8> {
    value.resize(value.len().next_multiple_of(LINE_BYTES as usize), 0);
    value
}

impl View<'_> {
    /// The lane in one of the view's frames.
    pub fn scope<'a>(&'a self, frame: &'a Frame) -> Scope<'a> {
        Scope {
            wave: &self.wave,
            frame,
            lane: self.window.lane,
        }
    }

    /// The places that hold pointers.
    pub fn known_pointers(&self) -> &Known {
        self.pointers.get_or_init(|| self.find_pointers())
    }

    fn address_of(&self, location: &Location) -> Option<Vec<u8>> {
        let &Location::Memory { space, address } = location else {
            return None;
        };
        Some(self.show(space, address).to_le_bytes().to_vec())
    }

    /// The address of the variable in LDS that has this offset in the region for those.
    fn shared_address(&self, offset: u64) -> Option<Vec<u8>> {
        let frame = self.frames.last()?;
        let loaded = self.catalog.find(frame.site())?;
        let line = offset - offset % LINE_BYTES;
        let found = (loaded.object.shared_variables())
            .filter(|&variable| slots::shared_offset(loaded, variable) == line);
        // Two variables may have one hash, but seldom are both in this kernel's LDS.
        let mut addresses = found.filter_map(|variable| {
            self.address_of(&self.scope(frame).locate(loaded, variable).ok()?)
        });
        addresses.next().filter(|_| addresses.next().is_none())
    }

    /// The slot at `offset` in a frame's region, and how far into it that is.
    pub fn slot(&self, depth: usize, offset: u64) -> Result<(Slot<'_>, u64), Error> {
        let found = || {
            let frame = self.frames.iter().rev().nth(depth)?;
            let loaded = self.catalog.find(frame.site())?;
            let info = loaded.object.debug_info()?;
            let function = info.function_at(loaded.bias.unload(frame.site()))?;
            let mut cache = self.slots.borrow_mut();
            let slots = cache.entry(loaded.bias.load(function.ranges()[0].start));
            let (variable, skip) = slots
                .or_insert_with(|| Slots::of(function).into())
                .find(offset)?;
            Some((frame, loaded, info.entry(variable), skip))
        };
        let (frame, loaded, variable, skip) = found()
            .ok_or_else(|| Error::Unmapped(self.window.address(Region::Slots(depth), offset)))?;
        let whereabouts = loaded.object.whereabouts(variable);
        let recipe = whereabouts.at(loaded.bias.unload(frame.site()));
        let scope = self.scope(frame);
        let slot = Slot {
            scope,
            loaded,
            variable,
            location: scope.locate(loaded, variable)?,
            is_argument: matches!(recipe, Some(Recipe::Argument(_))),
            indirect: matches!(recipe, Some(Recipe::Pointed(_)))
                && !slots::is_narrow_pointer(variable),
            holes: match recipe {
                Some(Recipe::Computed { holes, .. }) => holes.clone(),
                _ => Vec::new(),
            },
        };
        Ok((slot, skip))
    }

    /// A slot's contents up to the first hole after `skip`.
    fn read_slot(&self, slot: &Slot<'_>, skip: u64) -> Result<Vec<u8>, AccessError> {
        if slot.indirect {
            return self
                .address_of(&slot.location)
                .map(padded)
                .ok_or(AccessError::OptimisedOut);
        }
        let (Some(ty), Some(size)) = (slot.variable.ty(), slots::value_size(slot.variable)) else {
            return Err(AccessError::OptimisedOut);
        };
        let mut value = vec![0; size as usize];
        let mut rest = &mut value[..];
        let pieces = slot.location.pieces(size);
        if pieces
            .iter()
            .all(|piece| piece.location == Location::Undefined)
        {
            return Err(AccessError::OptimisedOut);
        }
        for piece in pieces {
            let (part, after) = rest.split_at_mut(piece.size as usize);
            rest = after;
            // What is undefined and yet no hole is padding.
            if piece.location != Location::Undefined {
                slot.scope.read(&piece.location, part)?;
            }
        }
        let mut value = padded(self.show_value(ty, value));
        if let Some(hole) = slot.holes.iter().find(|hole| hole.end > skip) {
            value.truncate(hole.start as usize);
        }
        Ok(value)
    }

    /// Turns what the client writes `skip` bytes into a slot into what the variable is to hold.
    fn restore_slot(
        &self,
        gpu: &GpuState,
        slot: &Slot<'_>,
        skip: u64,
        bytes: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let ty = slot
            .variable
            .value_type()
            .filter(|_| !slot.indirect)
            .ok_or(AccessError::ReadOnly)?;
        if let (Some(space), Ok(shown), 0) = (ty.pointer_space(), bytes[..].try_into(), skip) {
            let pointer = self.restore(gpu, space, u64::from_le_bytes(shown))?;
            *bytes = pointer.to_le_bytes()[..space.pointer_size()].to_vec();
        }
        if Some(skip + bytes.len() as u64) > slots::value_size(slot.variable) {
            return Err(AccessError::OptimisedOut.into());
        }
        let pointers = pointers::generic_pointers(ty);
        self.restore_pointers(gpu, bytes, |at| pointers.contains(&(skip as usize + at)))
    }
}
