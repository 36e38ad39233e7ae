//! The checks in which hardware is likeliest to differ from what we expect. Each has a process of
//! its own, since a fault ends one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use clap::ValueEnum;
use wavestub_arch::access::Kind;
use wavestub_kfd::Capability;

use super::session::Session;
use super::subject::RIGHT;
use super::{Checks, LANE, Outcome, cell};
use crate::api::{Event, Space};
use crate::debuggee::{Autostep, Options};
use crate::gpu::{Agent, Lane, Stop, WaveId};
use crate::replay::Prediction;

/// The work-items that meet at the barrier.
pub(super) const MEETING: u16 = 128;
/// What the kernel writes to the memory that is visited.
pub(super) const VISITED: u32 = 4321;
/// Where [`LANE`] of the faulting kernels writes.
const STRAY: u64 = 0x1_2345_0008;
/// More instructions than the kernel with the barrier has.
const MAX_STEPS: usize = 100;
/// Likewise for the kernel that exercises the interpreter.
const MAX_EXERCISE_STEPS: usize = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Trial {
    Vram,
    PoolMemory,
    Barrier,
    LateFault,
    PreciseFault,
    LastStore,
    Interpreter,
}

/// Makes every trial on one GPU.
pub fn run(checks: &mut Checks, agent: &Agent, limit: Duration) {
    for &trial in Trial::value_variants() {
        let mut checks = Named { checks, agent };
        let session = Session::start(limit, Some((trial, agent.id)));
        let name = match trial {
            Trial::Vram => "VRAM",
            Trial::PoolMemory => "pool memory",
            Trial::Barrier => "step over a barrier",
            Trial::LateFault => "late fault",
            Trial::PreciseFault => "precise fault",
            Trial::LastStore => "fault on the last store",
            Trial::Interpreter => "interpreter",
        };
        let outcome = session.and_then(|session| match trial {
            Trial::Vram | Trial::PoolMemory => visit(session, trial),
            Trial::Interpreter => hold_interpreter(session),
            Trial::Barrier => cross_barrier(session, &mut checks),
            Trial::LateFault | Trial::PreciseFault | Trial::LastStore => fault(session, trial),
        });
        checks.record(name, outcome);
    }
}

enum Verdict {
    /// It works, and this was found on the way.
    Works(String),
    /// The driver or the runtime does not allow it, and the daemon says so.
    Lacking(String),
}

/// The checks of one GPU.
struct Named<'a> {
    checks: &'a mut Checks,
    agent: &'a Agent,
}

impl Named<'_> {
    fn record(&mut self, check: &str, outcome: Outcome<Verdict>) {
        let what = format!(
            "GPU {} ({}), {check}",
            self.agent.index,
            self.agent.version()
        );
        match outcome {
            Ok(Verdict::Works(found)) => self.checks.record(what, Outcome::Ok(found)),
            Ok(Verdict::Lacking(why)) => self.checks.lacks(what, why),
            Err(cause) => self.checks.record(what, Outcome::<&str>::Err(cause)),
        }
    }
}

/// Reads and writes a cell of device memory, between a kernel's write and its read.
fn visit(mut session: Session, trial: Trial) -> Outcome<Verdict> {
    let wave = match session.begin()? {
        Event::Fault {
            wave: Some(wave),
            signal: libc::SIGTRAP,
            ..
        } => wave,
        Event::Exited { status: 0 } if trial == Trial::PoolMemory => {
            return Ok(Verdict::Lacking(session.line()?));
        }
        other => return Err(format!("the wave did not come to its trap: {other:?}").into()),
    };
    let debugger = session.debugger()?;
    let (address, mut bytes) = (cell(debugger, wave, 0)?, [0; 4]);
    match debugger.read_memory(Space::Global, address, &mut bytes) {
        Err(error) if trial == Trial::PoolMemory => return Ok(Verdict::Lacking(error.to_string())),
        result => result?,
    }
    let found = u32::from_le_bytes(bytes);
    if found != VISITED {
        return Err(format!("it holds {found}, and should hold {VISITED}").into());
    }
    debugger.write_memory(Space::Global, address, &(VISITED + 1).to_le_bytes())?;
    finish(session)
}

/// Detaches, and requires the kernel to end with the right results.
fn finish(mut session: Session) -> Outcome<Verdict> {
    session.detach();
    match session.line()? {
        verdict if verdict == RIGHT => Ok(Verdict::Works(String::new())),
        verdict => Err(verdict.into()),
    }
}

/// Steps the last wave of a workgroup to its end, which leaves the others held after the barrier.
fn cross_barrier(mut session: Session, checks: &mut Named) -> Outcome<Verdict> {
    let limit = session.limit;
    session.debugger()?.break_at("meet")?;
    let event = session.begin()?;
    let debugger = session.debugger()?;
    let (Event::Breakpoint { number, .. }, Some(last)) = (&event, debugger.waves().pop()) else {
        return Err(format!("no wave stopped at the breakpoint: {event:?}").into());
    };
    debugger.delete_breakpoint(*number)?;
    for _ in 0..MAX_STEPS {
        match debugger.step(last.id, limit)? {
            Event::Stepped { .. } => {}
            Event::WaveEnded { .. } if !debugger.waves().is_empty() => {
                checks.record("detach with waves stopped", finish(session));
                return Ok(Verdict::Works(String::new()));
            }
            other => return Err(format!("a step gave {other:?}").into()),
        }
    }
    Err("the wave did not come to its end".into())
}

/// Steps a wave through many kinds of instructions, and holds each result against the interpreter's.
fn hold_interpreter(mut session: Session) -> Outcome<Verdict> {
    let limit = session.limit;
    session.debugger()?.break_at("exercise")?;
    let Event::Breakpoint { wave, .. } = session.begin()? else {
        return Err("no wave stopped at the breakpoint".into());
    };
    let (debugger, mut kinds, mut differences) =
        (session.debugger()?, BTreeSet::new(), BTreeMap::new());
    for _ in 0..MAX_EXERCISE_STEPS {
        let process = debugger.process_mut()?;
        let prediction = Prediction::of(process.gpu()?, process.wave(WaveId(wave))?)?;
        let mnemonic = prediction.mnemonic;
        // The kernel's mark of its end, after which a GPU may take its registers.
        if mnemonic == "s_sleep" {
            return match differences.is_empty() {
                true => Ok(Verdict::Works(format!(
                    "{} kinds of instructions agree",
                    kinds.len()
                ))),
                false => Err(Vec::from_iter(differences.into_values()).join("; ").into()),
            };
        }
        let event = debugger.step(wave, limit)?;
        if event != (Event::Stepped { wave }) {
            return Err(format!("a step over {mnemonic} gave {event:?}").into());
        }
        let process = debugger.process_mut()?;
        differences.extend(
            prediction
                .difference(process.gpu()?, process.wave(WaveId(wave))?)?
                .map(|it| (mnemonic, it)),
        );
        kinds.insert(mnemonic);
    }
    Err("the wave did not come to its end".into())
}

/// Requires a bad store to be reported with its wave, its lane and its address.
fn fault(mut session: Session, trial: Trial) -> Outcome<Verdict> {
    let process = session.debugger()?.process_mut()?;
    let has_mode = |agent: &Agent| agent.device.capability.contains(Capability::PRECISE_MEMORY);
    let by_stepping = !process.gpu()?.agents().iter().all(has_mode);
    match trial {
        Trial::PreciseFault if by_stepping => process
            .places()
            .add_autostep(Autostep::From("stray".parse()?))?,
        Trial::PreciseFault => drop(process.set_options(Options {
            precise_memory: true,
            ..process.options()
        })?),
        // The trial is of what the hardware tells.
        _ => drop(process.set_options(Options {
            replay: false,
            ..process.options()
        })?),
    }
    let event = session.begin()?;
    let Event::Fault {
        wave: Some(wave),
        cause,
        ..
    } = &event
    else {
        return Err(format!("no wave has the fault: {event:?}").into());
    };
    let process = session.debugger()?.process_mut()?;
    let stop = process.wave(WaveId(*wave))?.stop();
    let access = stop.and_then(Stop::bad_access).unwrap_or_default();
    let is_right = stop.is_some_and(|stop| {
        stop.lane == Some(Lane(LANE)) && (stop.exact || trial != Trial::PreciseFault)
    });
    if !is_right || access.operands != Some((Kind::Store, 4, STRAY)) {
        return Err(format!("lane {LANE} wrote to {STRAY:#x}, and this was found: {cause}").into());
    }
    Ok(Verdict::Works(
        match (trial, access.page) {
            (Trial::LateFault, Some(_)) => "the driver tells its page",
            (Trial::LateFault, None) => "the driver does not tell its page",
            (Trial::PreciseFault, _) if by_stepping => "by autostep",
            _ => "",
        }
        .into(),
    ))
}
