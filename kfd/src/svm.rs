//! Shared virtual memory: host memory that the GPUs reach at its host addresses.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

use crate::{Ioctl, read_write};

requests! {
    Svm = read_write(0x20),
}

/// Sets or gets attributes of a range of pages. Its [`SvmAttribute`]s follow it in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Svm {
    /// The range's start.
    pub start_addr: u64,
    /// Its size.
    pub size: u64,
    /// [`Self::SET`] or [`Self::GET`].
    pub op: u32,
    /// How many attributes follow.
    pub nattr: u32,
}

impl Svm {
    /// Sets the attributes.
    pub const SET: u32 = 0;
    /// Fills the attributes in with what holds for the whole range.
    pub const GET: u32 = 1;
    /// As a location: the host's memory.
    pub const HOST: u32 = 0;
    /// As a location: none, or not the same throughout.
    pub const NOWHERE: u32 = u32::MAX;
}

/// One attribute of a range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SvmAttribute {
    /// An [`SvmAttributeKind`].
    pub kind: u32,
    /// A GPU's id, a location, flags or a granularity.
    pub value: u32,
}

numbered! {
    /// What an [`SvmAttribute`] is about.
    SvmAttributeKind {
        /// Where the pages had best be.
        PreferredLocation = 0,
        /// Where the pages move now.
        PrefetchLocation = 1,
        /// A GPU may reach the pages, and they may move to it.
        Access = 2,
        /// A GPU may reach the pages where they are.
        AccessInPlace = 3,
        /// A GPU may not reach the pages.
        NoAccess = 4,
        /// The [`SvmFlags`] that are set.
        SetFlags = 5,
        /// The [`SvmFlags`] that are clear.
        ClearFlags = 6,
        /// The logarithm of how many pages move together.
        Granularity = 7,
    }
}

bitflags! {
    /// The flags of a range.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SvmFlags: u32 {
        /// The host can reach it.
        const HOST_ACCESS = 1 << 0;
        /// It is coherent among all who reach it.
        const COHERENT = 1 << 1;
        /// GPUs may not store to it.
        const GPU_READ_ONLY = 1 << 3;
        /// GPUs may fetch code from it.
        const GPU_EXECUTE = 1 << 4;
        /// It stays in the GPUs' page tables even with XNACK, as a save area must.
        const GPU_ALWAYS_MAPPED = 1 << 6;
    }
}
