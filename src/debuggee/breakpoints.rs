//! The client's breakpoints, and whether a thread that meets a breakpoint has hit it.

use std::rc::Rc;

use wavestub_arch::instruction::{Flow, Instruction};

use super::sites::Owner;
use super::stops::{Hit, Pending};
use super::{Condition, Error, Process, Reason, SourceBreakpoint, Thread, Verdict};
use crate::gpu::{Lane, Wave, WaveId};

impl Process {
    /// Whether the client has a breakpoint here.
    pub fn has_breakpoint(&self, address: u64) -> bool {
        self.image.sites.has(address, Owner::Client)
    }

    /// Each source breakpoint with its number, and how many addresses it is planted at.
    pub fn source_breakpoints(&self) -> impl Iterator<Item = (usize, &SourceBreakpoint, usize)> {
        self.places.list(&self.image.sites)
    }

    /// The client's breakpoints in host code.
    pub fn host_breakpoints(&self) -> Vec<u64> {
        let all = self.image.sites.of(Owner::Client);
        all.filter(|address| !self.is_gpu_code(*address)).collect()
    }

    /// And those in GPU code.
    pub fn gpu_breakpoints(&self) -> Vec<u64> {
        let all = self.image.sites.of(Owner::Client);
        all.filter(|address| self.is_gpu_code(*address)).collect()
    }

    /// Inserts a breakpoint, or gives one new conditions.
    pub fn insert_breakpoint(
        &mut self,
        address: u64,
        conditions: Vec<Rc<dyn Condition>>,
    ) -> Result<(), Error> {
        match self.is_dumped() {
            // It counts only in a replay.
            true => self.image.sites.claim(address, Owner::Client),
            false => self.planter().plant(Owner::Client, address)?,
        }
        self.image.conditions.insert(address, conditions);
        Ok(())
    }

    pub fn remove_breakpoint(&mut self, address: u64) {
        self.image.conditions.remove(&address);
        self.planter().unplant(Owner::Client, vec![address]);
    }

    fn client_conditions(&self, address: u64) -> Vec<Rc<dyn Condition>> {
        self.image
            .conditions
            .get(&address)
            .cloned()
            .unwrap_or_default()
    }

    pub(super) fn hits_client_breakpoint(&mut self, thread: Thread, address: u64) -> bool {
        self.has_breakpoint(address)
            && self
                .matching_lane(&self.client_conditions(address), thread, &[Lane(0)])
                .is_some()
    }

    /// The stop of a wave at `address`, if it has hit a breakpoint. The lane that did gets the focus.
    pub(super) fn judge_hit(&mut self, id: WaveId, address: u64) -> Option<Pending> {
        let breakpoint = |owner| match owner {
            Owner::Client => Some((Reason::Breakpoint(address), self.client_conditions(address))),
            Owner::Source(number) => Some((
                Reason::SourceBreakpoint(number),
                Vec::from_iter(self.places.condition(number)),
            )),
            _ => None,
        };
        let breakpoints: Vec<_> = self
            .image
            .sites
            .owners(address)
            .filter_map(breakpoint)
            .collect();
        let lanes = self.lanes_at_pc(breakpoints.first().and(self.image.wave(id))?);
        let (reason, lane) = breakpoints.into_iter().find_map(|(reason, conditions)| {
            Some((
                reason,
                self.matching_lane(&conditions, Thread::Wave(id), &lanes)?,
            ))
        })?;
        self.set_focus(id, lane);
        Some(self.hit_at(address, reason))
    }

    pub(super) fn hit_at(&self, address: u64, reason: Reason) -> Pending {
        let revision = self.image.sites.revision();
        Pending {
            reason,
            hit: Some(Hit { address, revision }),
        }
    }

    /// The lanes that have come to a wave's pc, the one in focus first.
    fn lanes_at_pc(&self, wave: &Wave) -> Vec<Lane> {
        let is_at_end = || {
            let next = Instruction::decode(wave.family(), &self.code_at(wave.pc()));
            next.is_some_and(|next| next.flow == Flow::End)
        };
        // Every work-item ends, but optimised code does not turn the lanes back on for that.
        let mask = if wave.exec() == 0 && is_at_end() {
            wave.lane_mask()
        } else {
            wave.exec()
        };
        let (first, mut lanes) = (mask & 1 << self.likely_lane(wave).0, Vec::with_capacity(64));
        lanes.extend(Lane::each_of(first).chain(Lane::each_of(mask & !first)));
        lanes
    }

    /// The first lane in which a condition holds. As in gdb, one that cannot be tested stops.
    fn matching_lane(
        &mut self,
        conditions: &[Rc<dyn Condition>],
        thread: Thread,
        lanes: &[Lane],
    ) -> Option<Lane> {
        let test = || (conditions.iter().map(|it| it.test(self, thread, lanes))).max();
        let gpu = thread.wave().and(self.image.gpu.as_ref());
        match gpu.map_or_else(test, |gpu| gpu.with_read_cache(self.epoch(), test)) {
            None => lanes.first().copied(),
            Some(Verdict::False) => None,
            Some(Verdict::Holds(lane)) => Some(lane),
            Some(Verdict::Untestable(lane, error)) => {
                self.notices.tell(format!(
                    "a breakpoint's condition cannot be tested: {error}"
                ));
                Some(lane)
            }
        }
    }
}
