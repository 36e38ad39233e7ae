//! Conditions of breakpoints, tested inside the daemon for each active lane.

use std::error::Error;

use super::{Process, Thread};
use crate::gpu::{Lane, WaveId};
use crate::symbols::value::Expression;
use crate::symbols::{Scope, Stopped, unwind};

/// A test of a stopped wave's lanes. A host thread has the one lane 0.
pub trait Condition {
    fn test(&self, process: &Process, thread: Thread, lanes: &[Lane]) -> Verdict;
}

/// The outcomes of a test, from the weakest reason to stop to the strongest.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    False,
    /// It holds in no lane, but could not be tested in this one.
    Untestable(Lane, String),
    Holds(Lane),
}

impl Verdict {
    /// Tests lanes in order, up to the first in which the condition holds.
    pub fn over(lanes: &[Lane], mut holds: impl FnMut(Lane) -> Result<bool, String>) -> Self {
        let mut verdict = Self::False;
        for &lane in lanes {
            match holds(lane) {
                Ok(true) => return Self::Holds(lane),
                Err(error) if verdict == Self::False => verdict = Self::Untestable(lane, error),
                Ok(false) | Err(_) => {}
            }
        }
        verdict
    }
}

/// Tests an expression in a wave's innermost frame.
fn evaluate(
    expression: &Expression,
    process: &Process,
    wave: WaveId,
    lanes: &[Lane],
) -> Result<Verdict, Box<dyn Error>> {
    let wave = Stopped::new(process.gpu()?, wave)?;
    let frames = unwind::frames(&wave, process.catalog())?;
    let frame = frames.first().ok_or("the wave has no frame")?;
    let bound = expression.bind(process.catalog(), frame.site(), 0)?;
    Ok(Verdict::over(lanes, |lane| {
        bound
            .holds(&Scope {
                wave: &wave,
                frame,
                lane: lane.0.into(),
            })
            .map_err(|error| error.to_string())
    }))
}

impl Condition for Expression {
    fn test(&self, process: &Process, thread: Thread, lanes: &[Lane]) -> Verdict {
        let (Thread::Wave(wave), Some(first)) = (thread, lanes.first()) else {
            return Verdict::False;
        };
        evaluate(self, process, wave, lanes)
            .unwrap_or_else(|error| Verdict::Untestable(*first, error.to_string()))
    }
}
