//! What a tool can ask of a stopped process.

use super::error::{error, gpu_error};
use super::{Agent, Debugger, Dispatch, ErrorKind, Frame, Result, Wave};
use crate::debuggee::Process;
use crate::gpu::{self, Lane, WaveId};
use crate::host::Tid;
use crate::inspect::{Filter, Inspector};
use crate::symbols::value::{Expression, Value};

fn agents_of(process: &Process) -> &[gpu::Agent] {
    process.gpu().map_or(&[], |gpu| gpu.agents())
}

impl Debugger {
    /// The GPUs that the process can see.
    pub fn agents(&self) -> Vec<Agent> {
        let agents = self.process().into_iter().flat_map(agents_of);
        agents.map(Agent::of).collect()
    }

    /// Every wave, oldest first.
    pub fn waves(&self) -> Vec<Wave> {
        let Ok(process) = self.process() else {
            return Vec::new();
        };
        let waves = Inspector::new(process).waves(process.waves());
        waves
            .map(|wave| Wave::of(wave, agents_of(process)))
            .collect()
    }

    /// One wave.
    pub fn wave(&self, id: u64) -> Result<Wave> {
        let (process, wave) = self.find(id, 0)?;
        let mut one = Inspector::new(process).waves([wave]);
        Ok(Wave::of(
            one.next().expect("each wave is described"),
            agents_of(process),
        ))
    }

    /// The launches that have waves on a GPU.
    pub fn dispatches(&self) -> Vec<Dispatch> {
        let Ok(process) = self.process() else {
            return Vec::new();
        };
        let all = Inspector::new(process).dispatches(&Filter::default());
        all.into_iter()
            .map(|it| Dispatch::of(it, agents_of(process)))
            .collect()
    }

    /// A wave's frames, innermost first, with the variables that one of its lanes sees.
    pub fn backtrace(&self, wave: u64, lane: u8) -> Result<Vec<Frame>> {
        let (process, wave) = self.find(wave, lane)?;
        (Inspector::new(process).with_calls(wave.id(), Lane(lane), Frame::all_of)).map_err(error)
    }

    /// The value of a C-like expression in a lane's innermost frame, as `monitor print` shows it.
    pub fn evaluate(&self, wave: u64, lane: u8, expression: &str) -> Result<String> {
        let (process, wave) = self.find(wave, lane)?;
        let expression =
            Expression::parse(expression).map_err(|why| ErrorKind::InvalidInput.with(why))?;
        let values = Inspector::new(process).evaluate(&expression, wave, 1 << lane, 0);
        match values.map_err(error)?.remove(0).1 {
            Value::Unavailable(why) => Err(ErrorKind::Inaccessible.with(why)),
            value => Ok(value.to_string()),
        }
    }

    /// The ids of the host threads, the first thread's first.
    pub fn threads(&self) -> Vec<u32> {
        let threads = self
            .process()
            .into_iter()
            .flat_map(|it| it.host().threads());
        threads.map(|tid| tid.0 as u32).collect()
    }

    /// A host thread's frames, innermost first.
    pub fn thread_backtrace(&self, thread: u32) -> Result<Vec<Frame>> {
        let (process, tid) = (self.process()?, Tid(thread as i32));
        if !process.host().has_thread(tid) {
            return Err(ErrorKind::NotFound.with(format!("there is no thread {thread}")));
        }
        let stacks = Inspector::new(process).host_stacks(vec![tid]);
        Ok(stacks
            .iter()
            .flat_map(|stack| Frame::all_of(&stack.calls()))
            .collect())
    }

    /// A wave, if it has this lane.
    fn find(&self, wave: u64, lane: u8) -> Result<(&Process, &gpu::Wave)> {
        let process = self.process()?;
        let wave = process.wave(WaveId(wave)).map_err(error)?;
        if u32::from(lane) >= wave.lanes() {
            return Err(gpu_error(gpu::Error::NoLane {
                wave: wave.id(),
                lane: Lane(lane),
            }));
        }
        Ok((process, wave))
    }
}
