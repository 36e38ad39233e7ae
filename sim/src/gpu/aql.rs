//! The packet processor of an AQL queue. It starts packets in order, and completes them in order.

use wavestub_isa::Memory;
use wavestub_kfd::{CreateQueue, Exceptions};

use super::dispatch::Dispatch;
use super::kernel::{Kernel, Origin};
use super::packet::{self, BarrierValuePacket, Packet, QueueTail, format, kind, reclaim};
use super::save::SaveArea;
use super::space::Port;
use super::{Activity, Failure, Turn, Vm, clock};

/// The most dispatches of one queue that have started and not completed.
const MAX_RUNNING: usize = 256;

/// What the processor does with the packet at the read index.
enum Stage {
    /// It fetches the packet, or runs it if it is among the running dispatches.
    Fetch,
    /// The runtime has been asked for scratch memory.
    AwaitScratch,
    /// The runtime has been asked to take the scratch memory back.
    AwaitReclaim,
    Failed,
}

/// An AQL queue.
pub struct AqlQueue {
    stage: Stage,
    /// The dispatches from the read index on that have started.
    running: Vec<Dispatch>,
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

    fn read_index(&self, port: &mut Port) -> Result<u64, Failure> {
        Ok(port.get(self.setup.read_pointer_address)?)
    }

    fn position(&self, index: u64) -> u64 {
        index % (u64::from(self.setup.ring_size) / packet::BYTES)
    }

    /// The packet with this index, if it has been written.
    fn packet(&self, port: &mut Port, index: u64) -> Result<Option<Packet>, Failure> {
        let address = self.address(self.position(index));
        // The header is written last, so it is read first.
        if index >= port.get(self.setup.write_pointer_address)?
            || port.get::<u8>(address)? == kind::INVALID
        {
            return Ok(None);
        }
        Ok(Some(port.get(address)?))
    }

    /// The kernel that the dispatch packet with this index launches.
    fn kernel(&self, vm: &Vm, packet: Packet, index: u64) -> Result<Kernel, Failure> {
        let (tail, position) = (self.tail(&mut vm.space.port())?, self.position(index));
        let origin = Origin {
            queue: (self.setup.read_pointer_address).wrapping_sub(tail.read_index_offset.into()),
            tail,
            index,
            position,
            address: self.address(position),
            doorbell: self.doorbell,
        };
        Kernel::load(vm, bytemuck::cast(packet), origin)
    }

    /// Frees the place of the packet at the read index, and signals its completion.
    fn retire(&self, turn: &mut Turn, started: u64) -> Result<Activity, Failure> {
        let port = &mut turn.vm.space.port();
        let index = self.read_index(port)?;
        let address = self.address(self.position(index));
        let packet: Packet = port.get(address)?;
        let profiling = self.tail(port)?.properties & QueueTail::PROFILING != 0;
        port.put(address, kind::INVALID)?;
        port.put(self.setup.read_pointer_address, index.wrapping_add(1))?;
        if let Some(signal) = packet.completion.present() {
            if profiling {
                signal.stamp(port, [started, clock()])?;
            }
            turn.interrupts
                .extend(signal.update(port, &|value| value.wrapping_sub(1))?);
        }
        Ok(Activity::Busy)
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
            running: Vec::new(),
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
        turn.vm.flush_code();
        SaveArea::of(setup).save(&mut self.running, turn).is_ok()
    }

    /// Takes the waves back from the save area.
    pub fn restore(&mut self, doorbell: u32, turn: &mut Turn) {
        let restore = |dispatch| super::save::restore(dispatch, turn);
        if let Err(fault) = self.running.iter_mut().try_for_each(restore) {
            self.fail(fault.into(), doorbell, turn);
        }
    }

    fn fail(&mut self, failure: Failure, doorbell: u32, turn: &mut Turn) {
        log::debug!("the queue with doorbell {doorbell} fails: {failure:x?}");
        turn.interrupts.push(failure.interrupt(doorbell));
        self.stage = Stage::Failed;
        self.running.clear();
    }

    fn step(&mut self, ring: &Ring, turn: &mut Turn) -> Result<Activity, Failure> {
        match self.stage {
            Stage::Fetch if self.running.is_empty() => self.fetch(ring, turn),
            Stage::Fetch => self.run(ring, turn),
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

    /// Gives the running dispatches a round, and then completes the oldest or starts another.
    fn run(&mut self, ring: &Ring, turn: &mut Turn) -> Result<Activity, Failure> {
        if let Some((newest, older)) = self.running.split_last_mut() {
            newest.make_room(older);
        }
        let rounds = self
            .running
            .iter_mut()
            .map(|dispatch| dispatch.advance(turn));
        let activity = rounds.max().unwrap_or(Activity::Stopped);
        let tail = ring.tail(&mut turn.vm.space.port())?;
        let uses_scratch_once = tail.properties & QueueTail::USE_SCRATCH_ONCE != 0;
        if self.running[0].is_done() {
            if uses_scratch_once {
                ring.ask_runtime(turn, QueueTail::RECLAIM_SCRATCH)?;
                self.stage = Stage::AwaitReclaim;
            }
            return ring.retire(turn, self.running.remove(0).started);
        }
        if uses_scratch_once || self.running.len() == MAX_RUNNING {
            return Ok(activity);
        }
        // A bad packet fails again when its turn comes.
        Ok(activity.max(self.overlap(ring, turn).unwrap_or(Activity::Stopped)))
    }

    /// Starts the next packet beside the running dispatches, once they have launched every
    /// workgroup, if it is a dispatch with no barrier bit for which the scratch memory will do.
    fn overlap(&mut self, ring: &Ring, turn: &mut Turn) -> Result<Activity, Failure> {
        let Some(newest) = self.running.last().filter(|it| it.has_launched_all()) else {
            return Ok(Activity::Stopped);
        };
        let (port, index) = (&mut turn.vm.space.port(), newest.kernel.origin.index + 1);
        let packet = match ring.packet(port, index)? {
            None => return Ok(Activity::Polling),
            Some(packet) if packet.may_overlap() => packet,
            Some(_) => return Ok(Activity::Stopped),
        };
        let kernel = ring.kernel(turn.vm, packet, index)?;
        if claim_scratch(&kernel, port)?.is_some() {
            return Ok(Activity::Stopped);
        }
        let dispatch = Dispatch::new(kernel, &SaveArea::of(ring.setup), turn.hazards)?;
        self.running.push(dispatch);
        Ok(Activity::Busy)
    }

    fn fetch(&mut self, ring: &Ring, turn: &mut Turn) -> Result<Activity, Failure> {
        let port = &mut turn.vm.space.port();
        let index = ring.read_index(port)?;
        let Some(packet) = ring.packet(port, index)? else {
            return Ok(Activity::Polling);
        };
        let started = clock();
        let done = match (packet.kind, packet.format) {
            (kind::VENDOR, format::EXTENDED_DISPATCH) if !turn.vm.gpu.family.has_clusters() => {
                return Err(Failure::Packet(Exceptions::PACKET_VENDOR_UNSUPPORTED));
            }
            (kind::VENDOR, format::EXTENDED_DISPATCH) if is_held_back(&packet, port)? => false,
            (kind::DISPATCH, _) | (kind::VENDOR, format::EXTENDED_DISPATCH) => {
                let kernel = ring.kernel(turn.vm, packet, index)?;
                if let Some(request) = claim_scratch(&kernel, port)? {
                    ring.ask_runtime(turn, request)?;
                    self.stage = Stage::AwaitScratch;
                } else {
                    let dispatch = Dispatch::new(kernel, &SaveArea::of(ring.setup), turn.hazards)?;
                    self.running.push(dispatch);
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
            ring.retire(turn, started)
        } else {
            Ok(Activity::Polling)
        }
    }
}
