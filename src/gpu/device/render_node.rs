//! A process's own descriptor of a GPU's render node, borrowed to ask what KFD does not tell.
//!
//! A GPU address space belongs to the open file, so opening the node anew would give an empty one.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use nix::unistd::Pid;
use wavestub_kfd::GpuId;

use super::topology;

/// `AMDGPU_INFO_GPUVM_FAULT`, from Linux 6.7.
const QUERY_LAST_FAULT: u32 = 0x23;

/// `drm_amdgpu_info`.
#[repr(C)]
pub struct Info {
    answer: u64,
    size: u32,
    query: u32,
    operands: [u32; 4],
}

nix::ioctl_write_ptr!(amdgpu_info, b'd', 0x45, Info);

/// `drm_amdgpu_info_gpuvm_fault`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LastFault {
    page: u64,
    /// Zero if there has been none.
    status: u32,
    hub: u32,
}

/// A copy of one of a process's descriptors of a render node.
#[derive(Debug)]
pub struct RenderNode(OwnedFd);

impl AsFd for RenderNode {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl RenderNode {
    /// Borrows each descriptor that `pid` has of a GPU's render node. The runtime's is among them.
    /// There are none before Linux 5.6, or where a sandbox forbids `pidfd_getfd`.
    pub fn borrow_all(pid: Pid, gpu: GpuId) -> Vec<Self> {
        let path = topology::property(gpu, "drm_render_minor").map(topology::render_node);
        Self::borrow_any_of(pid, path.as_slice())
    }

    /// Borrows each descriptor that `pid` has of one of these render nodes.
    pub fn borrow_any_of(pid: Pid, nodes: &[String]) -> Vec<Self> {
        // A container can have the node under another folder.
        let is_wanted = |path: PathBuf| {
            (nodes.iter()).any(|node| Path::new(node).file_name() == path.file_name())
        };
        let entries = fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten();
        (entries.flatten())
            .filter(|entry| fs::read_link(entry.path()).is_ok_and(is_wanted))
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter_map(|fd| {
                let borrowed = borrow(pid, fd);
                borrowed
                    .inspect_err(|errno| log::debug!("cannot borrow descriptor {fd}: {errno}"))
                    .ok()
            })
            .map(Self)
            .collect()
    }

    /// The page of the last fault that the driver recorded, if any. It records only the faults
    /// that it logs, which is at a limited rate, and none in a virtual function.
    pub fn last_fault(&self) -> nix::Result<Option<u64>> {
        let mut fault = LastFault::zeroed();
        let info = Info {
            answer: std::ptr::from_mut(&mut fault).expose_provenance() as u64,
            size: size_of::<LastFault>() as u32,
            query: QUERY_LAST_FAULT,
            operands: [0; 4],
        };
        // SAFETY: the answer's buffer outlives the call, and the request gives its true size.
        unsafe { amdgpu_info(self.0.as_raw_fd(), &info) }?;
        Ok((fault.status != 0).then_some(fault.page))
    }
}

impl From<File> for RenderNode {
    fn from(file: File) -> Self {
        Self(file.into())
    }
}

/// A copy of a process's descriptor.
pub fn borrow(pid: Pid, fd: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: each call that succeeds gives a new descriptor, which nothing else owns.
    let own = |result| Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) });
    // SAFETY: the call takes no pointer.
    let process = own(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) })?;
    // SAFETY: nor does this one.
    own(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0) })
}
