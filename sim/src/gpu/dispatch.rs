//! A running dispatch: it seats workgroups on the chip as room comes free, and gives them turns.

use std::thread;

use wavestub_arch::save_area::Placement;
use wavestub_isa::CodeCache;
use wavestub_kfd::Exceptions;

use super::cluster;
use super::kernel::{Kernel, Place};
use super::runner::{Report, Runner};
use super::save::SaveArea;
use super::seats::Seats;
use super::workgroup::{Workgroup, pass_grid_barrier};
use super::{Activity, Failure, Turn, Vm, clock};
use crate::hazards::Hazards;

/// The waves that one thread runs in one round. Calls to the driver wait for a round.
const WAVES_PER_ROUND: usize = 16;
/// The instructions that a wave runs in one round.
const WAVE_TURN: u32 = 1024;
/// Threads are worth starting once a dispatch has run so many instructions.
const PARALLEL_AFTER: u64 = 200_000;
/// How much longer a round is when it starts threads.
const PARALLEL_STRETCH: u32 = 4;

/// A dispatch from its first wave to its last.
pub struct Dispatch {
    /// What it runs.
    pub kernel: Kernel,
    /// The workgroups on the chip.
    pub groups: Vec<Workgroup>,
    /// When its packet was fetched.
    pub started: u64,
    /// The grid, in workgroups.
    grid: [u32; 3],
    /// The next workgroup to launch.
    next: Option<[u32; 3]>,
    seats: Seats,
    /// Where in `groups` the next round starts.
    cursor: usize,
    executed: u64,
}

impl Dispatch {
    /// A dispatch that has launched nothing yet.
    pub(super) fn new(
        kernel: Kernel,
        area: &SaveArea,
        hazards: &mut Hazards,
    ) -> Result<Self, Failure> {
        let packet = &kernel.packet;
        let grid: [u32; 3] = std::array::from_fn(|axis| {
            packet.grid_size[axis].div_ceil(packet.workgroup_size[axis].into())
        });
        let seats = Seats::new(&kernel, area, hazards.first_xcc(kernel.gpu.chip.xccs));
        log::debug!(
            "dispatch of {:#x}: {grid:?} workgroups of {:?}, {} at a time, {} private bytes, {:?}",
            packet.kernel_object,
            packet.workgroup_size,
            seats.count,
            packet.private_segment_size,
            kernel.allocation
        );
        if seats.count < kernel.waves.cluster_members() {
            return Err(Failure::Packet(Exceptions::PACKET_REGISTER_INVALID));
        }
        let next = (!grid.contains(&0)).then_some([0; 3]);
        Ok(Self {
            kernel,
            groups: Vec::new(),
            started: clock(),
            grid,
            next,
            seats,
            cursor: 0,
            executed: 0,
        })
    }

    /// Whether every wave has ended.
    pub fn is_done(&self) -> bool {
        self.next.is_none() && self.groups.is_empty()
    }

    /// Whether every workgroup has been launched.
    pub fn has_launched_all(&self) -> bool {
        self.next.is_none()
    }

    /// Takes the room on the chip that the queue's earlier dispatches leave.
    pub fn make_room(&mut self, earlier: &[Self]) {
        if !self.has_launched_all() {
            let live = earlier.iter().filter(|dispatch| !dispatch.is_done());
            self.seats.share_with(live.map(|dispatch| &dispatch.seats));
        }
    }

    /// Launches workgroups while there is room.
    fn fill(&mut self, turn: &mut Turn) {
        let kernel = &self.kernel;
        let full_size = kernel.packet.workgroup_size.map(u32::from);
        while let Some(in_turn) = self.next
            && let Some(seat) = self.seats.take()
        {
            let group = match kernel.waves.cluster_members() {
                1 => in_turn,
                _ => cluster::in_launch_order(in_turn, self.grid, kernel.cluster),
            };
            let group_size = std::array::from_fn(|axis| {
                full_size[axis].min(kernel.packet.grid_size[axis] - group[axis] * full_size[axis])
            });
            let mut lds = vec![0; kernel.allocation.lds_bytes as usize];
            turn.hazards.soil(&mut lds);
            let scratch_enabled = kernel.scratch().is_some();
            let waves = (0..kernel.waves.waves_in(group_size)).map(|wave| {
                let scratch_slot = if scratch_enabled {
                    self.seats.scratch_slot(seat.index, wave)
                } else {
                    0
                };
                let placement = Placement {
                    engine: seat.engine,
                    scratch_slot,
                    scratch_enabled,
                    ..Placement::default()
                };
                let place = Place {
                    group,
                    group_size,
                    wave,
                    xcc: seat.xcc,
                    placement,
                };
                (kernel.launch(&place, turn.vm, turn.hazards), placement)
            });
            let mut launched = Workgroup::new(seat, waves, lds);
            launched.membership.cluster = kernel.waves.cluster_of(group);
            self.groups.push(launched);
            self.next = (0..3)
                .find(|&axis| in_turn[axis] + 1 < self.grid[axis])
                .map(|axis| {
                    let mut next = in_turn;
                    next[..axis].fill(0);
                    next[axis] += 1;
                    next
                });
        }
    }

    /// Runs one round.
    pub fn advance(&mut self, turn: &mut Turn) -> Activity {
        self.fill(turn);
        let parallel = self.executed > PARALLEL_AFTER && !turn.hazards.are_on();
        let threads = if parallel { turn.vm.code.len() } else { 1 };
        let per_group = self
            .kernel
            .waves
            .waves_in(self.kernel.packet.workgroup_size.map(u32::from));
        let wanted = threads * WAVES_PER_ROUND.div_ceil(per_group as usize);

        let start = self.cursor.min(self.groups.len());
        let (before, after) = self.groups.split_at_mut(start);
        let mut chosen: Vec<&mut Workgroup> = ((start..).zip(after).chain((0..).zip(before)))
            .filter(|(_, group)| group.is_runnable())
            .take(wanted)
            .map(|(at, group)| {
                self.cursor = at + 1;
                group
            })
            .collect();
        if chosen.is_empty() {
            return Activity::Stopped;
        }
        let stretch = if threads > 1 && chosen.len() > 1 {
            PARALLEL_STRETCH
        } else {
            1
        };
        let budget = turn.hazards.turn(WAVE_TURN * stretch);
        let report = run(&self.kernel, &mut chosen, threads, budget, turn);
        self.executed += report.executed;
        let has_ends = chosen.iter().any(|group| group.has_ended());
        if report.at_grid_barrier {
            pass_grid_barrier(&mut self.groups, &turn.vm.handler);
        }
        if self.kernel.gpu.family.has_clusters() {
            let members = self.kernel.waves.cluster_members();
            cluster::pass_barriers(&mut self.groups, members, &turn.vm.handler);
        }
        if has_ends {
            self.cursor -= self.groups[..self.cursor]
                .iter()
                .filter(|group| group.has_ended())
                .count();
            let ended = self.groups.extract_if(.., |group| group.has_ended());
            self.seats.freed.extend(ended.map(|group| group.seat));
            return Activity::Busy;
        }
        if report.mostly_slept() {
            Activity::Dozing
        } else {
            Activity::Busy
        }
    }

    /// Does what comes before a context save: every wave that is in the trap handler leaves it,
    /// and one that has released its vector registers ends.
    pub fn settle(&mut self, turn: &mut Turn) {
        let mut chosen: Vec<_> = self
            .groups
            .iter_mut()
            .filter(|group| group.is_runnable())
            .collect();
        run(&self.kernel, &mut chosen, 1, 0, turn);
        if self.kernel.gpu.family.releases_vgprs() {
            let on_chip = self.groups.iter_mut().filter(|it| it.saved_at.is_none());
            on_chip.for_each(Workgroup::end_released_waves);
        }
        let ended = self.groups.extract_if(.., |group| group.has_ended());
        self.seats.freed.extend(ended.map(|group| group.seat));
    }
}

/// Gives each wave of `groups` a turn of `budget` instructions, on at most `threads` threads.
fn run(
    kernel: &Kernel,
    groups: &mut [&mut Workgroup],
    threads: usize,
    budget: u32,
    turn: &mut Turn,
) -> Report {
    let Vm {
        gpu,
        space,
        handler,
        controls,
        code,
        ..
    } = &mut *turn.vm;
    let (gpu, space, controls, clock) = (&**gpu, &*space, &*controls, clock());
    let work = |groups: &mut [&mut Workgroup], code: &mut CodeCache, hazards: Hazards| {
        let mut runner = Runner {
            gpu,
            port: space.port(),
            code,
            handler: *handler,
            controls,
            doorbell: kernel.origin.doorbell,
            clock,
            hazards,
            report: Report::default(),
        };
        groups
            .iter_mut()
            .for_each(|group| group.run(&mut runner, budget));
        runner.report
    };
    let share = groups.len().div_ceil(threads).max(1);
    let mut shares = groups.chunks_mut(share).zip(code).map(|(groups, code)| {
        let (hazards, work) = (turn.hazards.fork(), &work);
        move || work(groups, code, hazards)
    });
    let mut report = thread::scope(|scope| {
        let own = shares.next();
        let others: Vec<_> = shares.map(|share| scope.spawn(share)).collect();
        let own = own.map_or_else(Report::default, |share| share());
        let others = others.into_iter().map(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        others.fold(own, Report::join)
    });
    *turn.executed += report.executed;
    turn.interrupts.append(&mut report.interrupts);
    report
}
