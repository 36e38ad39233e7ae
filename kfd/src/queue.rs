//! The runtime's requests about queues.

use bytemuck::{Pod, Zeroable};

use crate::{GpuId, Ioctl, QueueId, read_write, write_only};

requests! {
    CreateQueue = read_write(0x02),
    DestroyQueue = read_write(0x03),
    UpdateQueue = write_only(0x07),
    SetCuMask = write_only(0x1a),
    AllocQueueGws = read_write(0x1e),
}

/// Creates a queue. Newer callers append fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CreateQueue {
    /// The packet ring.
    pub ring_base_address: u64,
    /// The address of the write index.
    pub write_pointer_address: u64,
    /// The address of the read index.
    pub read_pointer_address: u64,
    /// Out: the doorbell's `mmap` offset.
    pub doorbell_offset: u64,
    /// The ring's size in bytes.
    pub ring_size: u32,
    /// The device.
    pub gpu_id: GpuId,
    /// A [`QueueType`](crate::QueueType).
    pub queue_type: u32,
    /// 0 for a queue that must not run.
    pub queue_percentage: u32,
    /// From 0 to 15.
    pub queue_priority: u32,
    /// Out: the new queue.
    pub queue_id: QueueId,
    /// The firmware's end-of-pipe buffer.
    pub eop_buffer_address: u64,
    /// Its size.
    pub eop_buffer_size: u64,
    /// The first XCC's save area.
    pub ctx_save_restore_address: u64,
    /// The size of one XCC's save area.
    pub ctx_save_restore_size: u32,
    /// The part of it that holds the header and the control stack.
    pub ctl_stack_size: u32,
}

/// Destroys a queue, once no debugger holds it suspended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct DestroyQueue {
    /// The queue.
    pub queue_id: QueueId,
    /// Unused.
    pub pad: u32,
}

/// Changes a queue's ring or priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct UpdateQueue {
    /// The packet ring.
    pub ring_base_address: u64,
    /// The queue.
    pub queue_id: QueueId,
    /// The ring's size in bytes.
    pub ring_size: u32,
    /// 0 for a queue that must not run.
    pub queue_percentage: u32,
    /// From 0 to 15.
    pub queue_priority: u32,
}

/// Confines a queue to some compute units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetCuMask {
    /// The queue.
    pub queue_id: QueueId,
    /// The mask's length in bits.
    pub num_cu_mask: u32,
    /// The mask.
    pub cu_mask_ptr: u64,
}

/// Gives a queue the global wave sync unit, for cooperative launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct AllocQueueGws {
    /// The queue.
    pub queue_id: QueueId,
    /// How many resources; 0 releases them.
    pub num_gws: u32,
    /// Out: the first resource.
    pub first_gws: u32,
    /// Unused.
    pub pad: u32,
}
