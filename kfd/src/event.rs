//! The runtime's requests about events: how the device wakes host threads.

use bytemuck::{Pod, Zeroable};

use crate::{Ioctl, read_write, write_only};

requests! {
    CreateEvent = read_write(0x08),
    DestroyEvent = write_only(0x09),
    SetEvent = write_only(0x0a),
    ResetEvent = write_only(0x0b),
    WaitEvents = read_write(0x0c),
}

/// Creates an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CreateEvent {
    /// In: the signal page's allocation, the first time. Out: its `mmap` offset.
    pub event_page_offset: u64,
    /// Out: what the device sends to set the event.
    pub event_trigger_data: u32,
    /// [`Self::SIGNAL`], [`Self::MEMORY`] or another kind.
    pub event_type: u32,
    /// Not zero if a wait consumes the event.
    pub auto_reset: u32,
    /// The topology node.
    pub node_id: u32,
    /// Out: the new event.
    pub event_id: u32,
    /// Out: its slot in the signal page.
    pub event_slot_index: u32,
}

/// Destroys an event, failing its waiters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct DestroyEvent {
    /// The event.
    pub event_id: u32,
    /// Unused.
    pub pad: u32,
}

/// Sets an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetEvent {
    /// The event.
    pub event_id: u32,
    /// Unused.
    pub pad: u32,
}

/// Clears an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ResetEvent {
    /// The event.
    pub event_id: u32,
    /// Unused.
    pub pad: u32,
}

/// Sleeps until events are set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct WaitEvents {
    /// An array of [`EventData`].
    pub events_ptr: u64,
    /// The array's length.
    pub num_events: u32,
    /// Not zero to wait for every event.
    pub wait_for_all: u32,
    /// Milliseconds, or [`Self::FOREVER`].
    pub timeout: u32,
    /// Out: [`Self::COMPLETE`], [`Self::TIMEOUT`] or [`Self::FAIL`].
    pub wait_result: u32,
}

/// One event of a wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct EventData {
    /// A signal's last seen age in the first word, or a [`MemoryException`](crate::MemoryException).
    pub data: [u64; 4],
    /// Unused.
    pub extension: u64,
    /// The event.
    pub event_id: u32,
    /// Unused.
    pub pad: u32,
}

impl CreateEvent {
    /// An event behind an HSA signal.
    pub const SIGNAL: u32 = 0;
    /// An event for the debug trap handler, which also has a slot in the signal page.
    pub const DEBUG: u32 = 5;
    /// The event that a page fault sets.
    pub const MEMORY: u32 = 8;
    /// How many slots the signal page has.
    pub const SIGNAL_LIMIT: u32 = 4096;
}

impl WaitEvents {
    /// The timeout that never ends.
    pub const FOREVER: u32 = u32::MAX;
    /// The events were set.
    pub const COMPLETE: u32 = 0;
    /// The time ran out.
    pub const TIMEOUT: u32 = 1;
    /// An event does not exist.
    pub const FAIL: u32 = 2;
}
