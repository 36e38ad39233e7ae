//! The first run on a node: debugs `kernel.cl` on every GPU, through the public interface.

mod checks;
#[cfg(test)]
mod coverage;
pub mod doctor;
mod hsa;
mod session;
pub mod subject;
mod trials;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use checks::Checks;
use session::runtime_abi;

use crate::api::{Debugger, Event, Space};
use session::Session;

type Outcome<T = String> = Result<T, Box<dyn Error>>;

const ITEMS: usize = 32;
/// Indices of the kernel's cells.
const RESULTS: u64 = 32;
const GATE: u64 = 64;
const WATCHED: u64 = 128;
/// The lane whose values are looked at, and whose `v20` is changed to [`CHANGED`].
const LANE: u8 = 5;
const CHANGED: u32 = 777;
/// In `s40` once the kernel has set all its values.
const READY: u32 = 0x1234;

/// Makes every check. An error is a failure after which no other check makes sense.
pub fn run(checks: &mut Checks, limit: Duration, save: Option<&Path>) -> Outcome<()> {
    let mut session = Session::start(limit, None)?;
    let process = session.debugger()?.process_mut()?;
    let agents = process.gpu().map_or(&[][..], |gpu| gpu.agents()).to_vec();
    if agents.is_empty() {
        return Err("no GPU can be debugged; `wavestub doctor` says why".into());
    }
    let tested = check_basics(checks, session, save)?;
    for agent in agents.iter().filter(|agent| tested.contains(&agent.index)) {
        trials::run(checks, agent, limit);
    }
    Ok(())
}

/// Debugs one kernel on every GPU at once. Returns the indices of those GPUs.
fn check_basics(
    checks: &mut Checks,
    mut session: Session,
    save: Option<&Path>,
) -> Outcome<Vec<usize>> {
    let limit = session.limit;
    let breakpoint = session.debugger()?.break_at("selftest")?;
    let mut first = Some(session.begin()?);
    let mut waves = Vec::new();
    let mut expected = None;
    while Some(waves.len()) != expected {
        let event = match first.take() {
            Some(event) => event,
            None => session.debugger()?.resume(limit)?,
        };
        let Event::Breakpoint { wave, .. } = event else {
            return Err(format!("no wave stopped at the breakpoint: {event:?}").into());
        };
        // The subject has said how many kernels it launches before it launches any.
        expected = expected.or_else(|| session.line().ok()?.parse().ok());
        let debugger = session.debugger()?;
        checks.record(name(debugger, wave, "breakpoint"), Outcome::Ok(""));
        checks.record(name(debugger, wave, "step"), step(debugger, wave, limit));
        waves.push(wave);
    }
    let debugger = session.debugger()?;
    debugger.delete_breakpoint(breakpoint)?;
    let agents = debugger.waves().iter().map(|wave| wave.agent).collect();

    let ready = await_ready(debugger, &waves, limit);
    checks.record("interrupt", ready);
    if let Some(path) = save {
        checks.record("saved", debugger.write_core(path).map(|()| path.display()));
    }
    inspect(checks, debugger);
    for &wave in &waves {
        let what = name(debugger, wave, "watchpoint");
        checks.record(what, watch(debugger, wave, limit));
    }
    for &wave in &waves {
        let mut values = debugger.read_register(wave, "v20")?;
        values[4 * usize::from(LANE)..][..4].copy_from_slice(&CHANGED.to_le_bytes());
        debugger.write_register(wave, "v20", &values)?;
        open_gate(debugger, wave, 2)?;
    }
    session.detach();
    let verdict = session.line().unwrap_or_else(|error| error.to_string());
    let is_right = verdict == subject::RIGHT;
    checks.record(
        "register write and detach",
        is_right.then_some("").ok_or(verdict),
    );
    Ok(agents)
}

/// Makes the checks that only read, on a file that [`run`] saved.
pub fn replay(checks: &mut Checks, path: PathBuf) -> Outcome<()> {
    let debugger = Debugger::open_core([path])?;
    if debugger.waves().is_empty() {
        return Err("the file holds no wave".into());
    }
    inspect(checks, &debugger);
    Ok(())
}

fn name(debugger: &Debugger, wave: u64, check: &str) -> String {
    let index = debugger.wave(wave).map(|wave| wave.agent).ok();
    match debugger
        .agents()
        .into_iter()
        .find(|agent| Some(agent.index) == index)
    {
        Some(agent) => format!("GPU {} ({}), {check}", agent.index, agent.target),
        None => check.into(),
    }
}

/// A scalar register, or [`LANE`] of a vector one.
fn register(debugger: &Debugger, wave: u64, name: &str) -> Outcome<u32> {
    let bytes = debugger.read_register(wave, name)?;
    let (words, _) = bytes.as_chunks();
    let word = words
        .get(usize::from(LANE))
        .or(words.first())
        .ok_or("the register is empty")?;
    Ok(u32::from_le_bytes(*word))
}

fn cell(debugger: &Debugger, wave: u64, index: u64) -> Outcome<u64> {
    let [low, high] = ["v22", "v23"].map(|name| register(debugger, wave, name).map(u64::from));
    Ok((high? << 32 | low?).wrapping_add(4 * index))
}

fn open_gate(debugger: &mut Debugger, wave: u64, stage: u32) -> Outcome<()> {
    let gate = cell(debugger, wave, GATE)?;
    Ok(debugger.write_memory(Space::Global, gate, &stage.to_le_bytes())?)
}

fn step(debugger: &mut Debugger, wave: u64, limit: Duration) -> Outcome {
    let before = debugger.wave(wave)?.pc;
    let event = debugger.step(wave, limit)?;
    let moved = debugger.wave(wave)?.pc.wrapping_sub(before);
    match event == (Event::Stepped { wave }) && [4, 8, 12].contains(&moved) {
        true => Ok(String::new()),
        false => Err(format!("{event:?}, and the pc moved by {moved:#x}").into()),
    }
}

fn await_ready(debugger: &mut Debugger, waves: &[u64], limit: Duration) -> Outcome {
    let start = Instant::now();
    while !waves
        .iter()
        .all(|wave| register(debugger, *wave, "s40").is_ok_and(|it| it == READY))
    {
        let event = debugger.resume(Duration::from_millis(20))?;
        if event != Event::TimedOut || start.elapsed() > limit {
            return Err(format!("the waves did not come to their loop: {event:?}").into());
        }
    }
    Ok(String::new())
}

fn inspect(checks: &mut Checks, debugger: &Debugger) {
    let lane = u64::from(LANE);
    for wave in debugger.waves().into_iter().map(|wave| wave.id) {
        let word = |space, address: Outcome<u64>| -> Outcome<u32> {
            let mut bytes = [0; 4];
            debugger.read_memory(space, address?, &mut bytes)?;
            Ok(u32::from_le_bytes(bytes))
        };
        let given = |name| register(debugger, wave, name).map(u64::from);
        let in_aperture = given("v24").map(|high| (high << 32) + 4 * lane);
        let own = u32::from(LANE);
        for (check, found, expected) in [
            ("scalar register", register(debugger, wave, "s40"), READY),
            (
                "vector register",
                register(debugger, wave, "v20"),
                400 + own,
            ),
            (
                "global memory",
                word(Space::Global, cell(debugger, wave, lane)),
                100 + own,
            ),
            ("LDS", word(Space::Local { wave }, Ok(4 * lane)), 200 + own),
            (
                "private memory",
                word(Space::Private { wave, lane: LANE }, given("v21")),
                300 + own,
            ),
            (
                "generic address",
                word(Space::Generic { wave, lane: LANE }, in_aperture),
                200 + own,
            ),
        ] {
            let outcome = found.and_then(|found| match found == expected {
                true => Ok(""),
                false => Err(format!("it holds {found}, and should hold {expected}").into()),
            });
            checks.record(name(debugger, wave, check), outcome);
        }
    }
}

fn watch(debugger: &mut Debugger, wave: u64, limit: Duration) -> Outcome {
    let address = cell(debugger, wave, WATCHED)?;
    debugger.watch(address, 4)?;
    open_gate(debugger, wave, 1)?;
    let event = debugger.resume(limit)?;
    debugger.unwatch(address, 4)?;
    match event
        == (Event::Watchpoint {
            wave: Some(wave),
            address,
        }) {
        true => Ok(String::new()),
        false => Err(format!("the wave was not stopped: {event:?}").into()),
    }
}
