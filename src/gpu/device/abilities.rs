//! What a driver, a GPU or a runtime cannot do for a debugger, as far as a look at it can tell.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use nix::unistd::Pid;
use wavestub_kfd::Capability;

use super::render_node::{self, RenderNode};
use super::{Agent, CORE_ABI, KNOWN_ABIS, buffer_object, topology};
use crate::gpu::{Error, Result};

/// The first debug ABI under which a wave of gfx11 can safely stop as it ends.
const PARKING_ABI: u32 = 9;

/// Something that cannot be done, and what follows from that.
pub type Lack = (&'static str, &'static str);

/// Keeps the rows whose condition holds.
fn lacks<const N: usize>(rows: [(bool, &'static str, &'static str); N]) -> Vec<Lack> {
    let found = rows.into_iter().filter(|(is_lacking, ..)| *is_lacking);
    found
        .map(|(_, what, consequence)| (what, consequence))
        .collect()
}

/// What a GPU that can be debugged cannot do.
pub fn gpu_lacks(agent: &Agent) -> Vec<Lack> {
    let lacking = |capability| !agent.device.capability.contains(capability);
    lacks([
        (
            lacking(Capability::PRECISE_MEMORY),
            "precise memory mode",
            "a fault's place is approximate, unless it is autostepped",
        ),
        (
            lacking(Capability::PRECISE_ALU),
            "precise ALU mode",
            "an arithmetic trap's place is approximate, unless it is autostepped",
        ),
        (
            lacking(Capability::WATCHPOINTS),
            "watchpoints",
            "global memory cannot be watched",
        ),
        (
            agent.target.is_some_and(|target| target.plain_queues_only),
            "cooperative and CU-masked queues under a debugger",
            "a program's calls that make one fail",
        ),
    ])
}

/// What the driver's render nodes cannot do.
pub fn driver_lacks() -> Vec<Lack> {
    // A node that cannot be opened is a failure of its own.
    let Some(file) = (topology::render_nodes().iter()).find_map(|path| File::open(path).ok())
    else {
        return Vec::new();
    };
    let can_borrow = render_node::borrow(Pid::this(), file.as_raw_fd()).is_ok();
    let node = Rc::new(RenderNode::from(file));
    lacks([
        (
            !can_borrow,
            "pidfd_getfd",
            "a job's render node cannot be asked anything: use Linux 5.6 or later, and let the container make that call",
        ),
        (
            node.last_fault().is_err(),
            "the page of the last fault",
            "a load that overwrites its own address may get none, unless it is autostepped: use Linux 6.7 or later",
        ),
        (
            buffer_object::mapped_buffers(&node).is_err(),
            "a list of buffers",
            "memory from hipMemMap or hipMallocAsync cannot be read unless the runtime has mapped it for the host: use Linux 6.18 or later",
        ),
    ])
}

/// What a runtime with this debug ABI cannot do, or why it cannot be debugged at all.
pub fn runtime_lacks(abi: u32) -> Result<Vec<Lack>> {
    if !KNOWN_ABIS.contains(&abi) {
        return Err(Error::RuntimeVersion(abi));
    }
    Ok(lacks([
        (
            abi < PARKING_ABI,
            "parking on gfx11",
            "a wave cannot safely stop as it ends: use ROCm 6 or later",
        ),
        (
            abi < CORE_ABI,
            "cores of its own",
            "use `wavestub run --core`, or a later ROCm",
        ),
    ]))
}
