//! The packet processor of an AQL queue. It takes one packet at a time.

use wavesim_isa::Memory;
use wavestub_kfd::{CreateQueue, Exceptions};

use super::dispatch::Dispatch;
use super::kernel::{Kernel, Origin};
use super::packet::{self, BarrierValuePacket, Packet, QueueTail, format, kind, reclaim};
use super::save::SaveArea;
use super::space::Port;
use super::{Activity, Failure, Turn, clock};

/// What the processor does with the packet at the read index.
enum Stage {
    Fetch,
    /// The runtime has been asked for scratch memory.
    AwaitScratch,
    Run(Box<Dispatch>),
    /// The runtime has been asked to take the scratch memory back.
    AwaitReclaim,
    Failed,
}

/// An AQL queue.
pub struct AqlQueue {
    stage: Stage,
    /// When the current packet was fetched.
    started: u64,
}

/// A queue's memory, and its doorbell.
struct Ring<'a> {
    setup: &'a CreateQueue,
    doorbell: u32,
}

impl Ring<'_> {
    fn tail(&self, port: &mut Port) -> Result<QueueTail, Failure> {
        Ok(port.get(self.setup.read_pointer_address)?)
    }

    /// The read index, and its position in the ring.
    fn head(&self, port: &mut Port) -> Result<(u64, u64), Failure> {
        let index: u64 = port.get(self.setup.read_pointer_address)?;
        Ok((
            index,
            index % (u64::from(self.setup.ring_size) / packet::BYTES),
        ))
    }

    fn address(&self, position: u64) -> u64 {
        self.setup
            .ring_base_address
            .wrapping_add(position * packet::BYTES)
    }

    fn ask_runtime(&self, turn: &mut Turn, request: u64) -> Result<(), Failure> {
        let port = &mut turn.vm.space.port();
        let signal = self.tail(port)?.inactive_signal;
        turn.interrupts.extend(signal.update(port, &|_| request)?);
        Ok(())
    }
}

/// Whether an extended dispatch still waits for its signal.
fn is_held_back(packet: &Packet, port: &mut Port) -> Result<bool, Failure> {
    let value = packet.dependency.present().map(|signal| signal.value(port));
    Ok(value.transpose()?.is_some_and(|value| value != 0))
}

/// Whether a barrier packet lets the queue go on.
fn barrier_opens(packet: &Packet, port: &mut Port) -> Result<bool, Failure> {
    let (mut done, mut pending) = (0, 0);
    for signal in packet
        .dependencies
        .iter()
        .filter_map(|signal| signal.present())
    {
        *if signal.value(port)? == 0 {
            &mut done
        } else {
            &mut pending
        } += 1;
    }
    Ok(pending == 0 || packet.kind == kind::BARRIER_OR && done > 0)
}

/// Takes the queue's scratch memory for a dispatch, or gives the request that the runtime must
/// answer first. ROCr's `AqlQueue::AsyncReclaimMainScratch` describes the firmware's part.
fn claim_scratch(kernel: &Kernel, port: &mut Port) -> Result<Option<u64>, Failure> {
    let origin = &kernel.origin;
    let field = |offset| origin.queue.wrapping_add(offset);
    let asynchronous = kernel.gpu.reclaims_scratch_asynchronously()
        && port.atomic(field(reclaim::CAPS), 4, &|caps| caps | reclaim::BY_FIRMWARE)?
            & reclaim::BY_RUNTIME
            != 0;
    let request =
        kernel.scratch_request(asynchronous && origin.index > origin.tail.scratch_max_use_index);
    if asynchronous && request.is_none() && kernel.scratch().is_some() {
        for xcc in 0..kernel.gpu.chip.xccs {
            port.put(field(reclaim::last_used(xcc)), origin.index)?;
        }
    }
    Ok(request)
}

impl AqlQueue {
    /// A queue that has run nothing.
    pub fn new() -> Self {
        Self {
            stage: Stage::Fetch,
            started: 0,
        }
    }

    /// Works on the queue for a short while.
    pub fn advance(&mut self, setup: &CreateQueue, doorbell: u32, turn: &mut Turn) -> Activity {
        self.step(&Ring { setup, doorbell }, turn)
            .unwrap_or_else(|failure| {
                self.fail(failure, doorbell, turn);
                Activity::Stopped
            })
    }

    /// Writes the waves to the save area.
    pub fn save(&mut self, setup: &CreateQueue, turn: &mut Turn) -> bool {
        let dispatch = match &mut self.stage {
            Stage::Run(dispatch) => Some(&mut **dispatch),
            _ => None,
        };
        turn.vm.flush_code();
        SaveArea::of(setup).save(dispatch, turn).is_ok()
    }

    /// Takes the waves back from the save area.
    pub fn restore(&mut self, doorbell: u32, turn: &mut Turn) {
        if let Stage::Run(dispatch) = &mut self.stage
            && let Err(fault) = super::save::restore(dispatch, turn)
        {
            self.fail(fault.into(), doorbell, turn);
        }
    }

    fn fail(&mut self, failure: Failure, doorbell: u32, turn: &mut Turn) {
        log::debug!("the queue with doorbell {doorbell} fails: {failure:x?}");
        turn.interrupts.push(failure.interrupt(doorbell));
        self.stage = Stage::Failed;
    }

    fn step(&mut self, ring: &Ring, turn: &mut Turn) -> Result<Activity, Failure> {
        match &mut self.stage {
            Stage::Fetch => self.fetch(ring, turn),
            Stage::Run(dispatch) => {
                let activity = dispatch.advance(turn);
                if !dispatch.is_done() {
                    return Ok(activity);
                }
                self.stage = Stage::Fetch;
                if ring.tail(&mut turn.vm.space.port())?.properties & QueueTail::USE_SCRATCH_ONCE
                    != 0
                {
                    ring.ask_runtime(turn, QueueTail::RECLAIM_SCRATCH)?;
                    self.stage = Stage::AwaitReclaim;
                }
                self.retire(ring, turn)
            }
            Stage::AwaitScratch | Stage::AwaitReclaim => {
                let port = &mut turn.vm.space.port();
                let tail = ring.tail(port)?;
                let reclaiming = matches!(self.stage, Stage::AwaitReclaim)
                    && tail.properties & QueueTail::USE_SCRATCH_ONCE != 0;
                if reclaiming || tail.inactive_signal.value(port)? != 0 {
                    return Ok(Activity::Polling);
                }
                self.stage = Stage::Fetch;
                Ok(Activity::Busy)
            }
            Stage::Failed => Ok(Activity::Stopped),
        }
    }

    fn fetch(&mut self, ring: &Ring, turn: &mut Turn) -> Result<Activity, Failure> {
        let port = &mut turn.vm.space.port();
        let (index, position) = ring.head(port)?;
        let address = ring.address(position);
        // The header is written last, so it is read first.
        if index >= port.get(ring.setup.write_pointer_address)?
            || port.get::<u8>(address)? == kind::INVALID
        {
            return Ok(Activity::Polling);
        }
        let packet: Packet = port.get(address)?;
        self.started = clock();
        let done = match (packet.kind, packet.format) {
            (kind::VENDOR, format::EXTENDED_DISPATCH) if !turn.vm.gpu.family.has_clusters() => {
                return Err(Failure::Packet(Exceptions::PACKET_VENDOR_UNSUPPORTED));
            }
            (kind::VENDOR, format::EXTENDED_DISPATCH) if is_held_back(&packet, port)? => false,
            (kind::DISPATCH, _) | (kind::VENDOR, format::EXTENDED_DISPATCH) => {
                let tail = ring.tail(port)?;
                let queue = ring
                    .setup
                    .read_pointer_address
                    .wrapping_sub(tail.read_index_offset.into());
                let origin = Origin {
                    queue,
                    tail,
                    index,
                    position,
                    address,
                    doorbell: ring.doorbell,
                };
                let kernel = Kernel::load(turn.vm, bytemuck::cast(packet), origin)?;
                if let Some(request) = claim_scratch(&kernel, port)? {
                    ring.ask_runtime(turn, request)?;
                    self.stage = Stage::AwaitScratch;
                } else {
                    let dispatch = Dispatch::new(kernel, &SaveArea::of(ring.setup), turn.hazards)?;
                    self.stage = Stage::Run(Box::new(dispatch));
                }
                return Ok(Activity::Busy);
            }
            (kind::BARRIER_AND | kind::BARRIER_OR, _) => barrier_opens(&packet, port)?,
            (kind::VENDOR, format::BARRIER_VALUE) => {
                let barrier: BarrierValuePacket = bytemuck::cast(packet);
                match barrier.signal.present() {
                    Some(signal) => barrier.is_met_by(signal.value(port)?),
                    None => true,
                }
            }
            (kind::VENDOR, format::PM4) => {
                turn.vm.flush_code();
                if turn.hazards.are_on() {
                    turn.vm.space.freeze_new_code();
                }
                true
            }
            (kind::VENDOR, _) => {
                return Err(Failure::Packet(Exceptions::PACKET_VENDOR_UNSUPPORTED));
            }
            _ => return Err(Failure::Packet(Exceptions::PACKET_UNSUPPORTED)),
        };
        if done {
            self.retire(ring, turn)
        } else {
            Ok(Activity::Polling)
        }
    }

    /// Frees the packet's place in the ring and signals its completion.
    fn retire(&self, ring: &Ring, turn: &mut Turn) -> Result<Activity, Failure> {
        let port = &mut turn.vm.space.port();
        let (index, position) = ring.head(port)?;
        let packet: Packet = port.get(ring.address(position))?;
        let profiling = ring.tail(port)?.properties & QueueTail::PROFILING != 0;
        port.put(ring.address(position), kind::INVALID)?;
        port.put(ring.setup.read_pointer_address, index.wrapping_add(1))?;
        if let Some(signal) = packet.completion.present() {
            if profiling {
                signal.stamp(port, [self.started, clock()])?;
            }
            turn.interrupts
                .extend(signal.update(port, &|value| value.wrapping_sub(1))?);
        }
        Ok(Activity::Busy)
    }
}
