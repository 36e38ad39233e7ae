//! The buffers that a process holds through a render node, and a way to their bytes.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

use bytemuck::Pod;
use memmap2::MmapOptions;
use nix::errno::Errno;
use nix::unistd::Pid;
use wavestub_kfd::Ioctl;
use wavestub_kfd::gem::{HandleEntry, ListHandles, Mapping, Mmap, Query};

use super::render_node::RenderNode;
use crate::linux::{PAGE_BYTES, ProcessMemory};

/// The most buffers of one render node, and the most mappings of one buffer.
const MAX_ENTRIES: u32 = 1 << 20;
/// How often a request is repeated that was interrupted, or whose answer keeps growing.
const ATTEMPTS: usize = 8;
/// So many handles are tried where the driver lists none. It gives out the lowest that is free.
const PROBED_HANDLES: u32 = 64;

/// A buffer, or part of one, at its GPU addresses.
#[derive(Debug)]
pub struct MappedBuffer {
    pub range: Range<u64>,
    /// Whether it is another device's, so that this render node does not reach its bytes.
    pub is_foreign: bool,
    node: Rc<RenderNode>,
    handle: u32,
    /// Where in the buffer the range starts.
    offset: u64,
}

/// Makes a request.
///
/// # Safety
/// Each address in the argument must be that of as much room as the argument says.
unsafe fn request<T: Ioctl>(node: &RenderNode, mut argument: T) -> nix::Result<T> {
    for _ in 0..ATTEMPTS {
        // SAFETY: the request's number holds the argument's size, and the caller vouches for the rest.
        let result =
            unsafe { libc::ioctl(node.as_fd().as_raw_fd(), T::REQUEST as _, &raw mut argument) };
        match Errno::result(result) {
            Err(Errno::EINTR | Errno::EAGAIN) => {}
            result => return result.map(|_| argument),
        }
    }
    Err(Errno::EAGAIN)
}

/// Gets a list. `ask` takes an array's address and length, and gives the list's length.
fn list<T: Pod>(ask: impl Fn(u64, u32) -> nix::Result<u32>) -> nix::Result<Vec<T>> {
    let mut room = 16;
    for _ in 0..ATTEMPTS {
        let mut entries = vec![T::zeroed(); room as usize];
        match ask(entries.as_mut_ptr().expose_provenance() as u64, room)? {
            length if length <= room => {
                entries.truncate(length as usize);
                return Ok(entries);
            }
            length if length <= MAX_ENTRIES => room = length,
            _ => return Err(Errno::E2BIG),
        }
    }
    Err(Errno::EAGAIN)
}

/// Every mapping that was made through a render node. A driver before Linux 6.18 refuses.
pub fn mapped_buffers(node: &Rc<RenderNode>) -> nix::Result<Vec<MappedBuffer>> {
    let handles: Vec<HandleEntry> = list(|entries, num_entries| {
        let question = ListHandles {
            entries,
            num_entries,
            padding: 0,
        };
        // SAFETY: `list` gives an array of that length.
        Ok(unsafe { request(node, question) }?.num_entries)
    })?;
    let mut buffers = Vec::new();
    for entry in handles {
        let mappings = list::<Mapping>(|value, num_entries| {
            let question = Query {
                handle: entry.gem_handle,
                op: Query::MAPPINGS,
                value,
                num_entries,
                padding: 0,
            };
            // SAFETY: `list` gives an array of that length.
            Ok(unsafe { request(node, question) }?.num_entries)
        });
        let mappings = match mappings {
            // A thread that still runs has closed it.
            Err(Errno::ENOENT) => continue,
            result => result?,
        };
        buffers.extend(mappings.into_iter().map(|mapping| MappedBuffer {
            range: mapping.addr..mapping.addr.saturating_add(mapping.size),
            is_foreign: entry.flags & HandleEntry::IMPORTED != 0,
            node: node.clone(),
            handle: entry.gem_handle,
            offset: mapping.offset,
        }));
    }
    Ok(buffers)
}

/// The sizes of a render node's first few buffers, which any driver tells.
pub fn buffer_sizes(node: &RenderNode) -> impl Iterator<Item = u64> {
    (1..=PROBED_HANDLES).filter_map(move |handle| {
        let mut creation = [0u64; 4];
        let question = Query {
            handle,
            op: Query::CREATION,
            value: creation.as_mut_ptr().expose_provenance() as u64,
            ..Query::default()
        };
        // SAFETY: the answer is four words.
        unsafe { request(node, question) }.ok()?;
        Some(creation[0])
    })
}

impl MappedBuffer {
    /// Fills `bytes` from an address. All of them must lie in the range.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.with_view(address, bytes.len(), |own, at| own.read(at, bytes))
    }

    /// Writes `bytes` at an address. All of them must lie in the range.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.with_view(address, bytes.len(), |own, at| own.write(at, bytes))
    }

    /// Maps part of the buffer in this process while `access` runs.
    ///
    /// A load or store would make the driver move VRAM that the host cannot see, or raise SIGBUS.
    /// Through `/proc/self/mem` it copies the bytes from where they are.
    fn with_view(
        &self,
        address: u64,
        length: usize,
        access: impl FnOnce(&ProcessMemory, u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let handle_or_offset = self.handle.into();
        // SAFETY: the argument holds no address.
        let start = unsafe { request(&self.node, Mmap { handle_or_offset }) }?.handle_or_offset;
        let skipped = address % PAGE_BYTES;
        let first_page = (address - skipped).saturating_sub(self.range.start);
        let view = MmapOptions::new()
            .offset(start.saturating_add(self.offset).saturating_add(first_page))
            .len(skipped as usize + length)
            .map_raw(self.node.as_fd().as_raw_fd())?;
        let own = ProcessMemory::open(Pid::this())?;
        access(&own, view.as_ptr().addr() as u64 + skipped)
    }
}
