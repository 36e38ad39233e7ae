//! Expressions in a frame of a thread. Frames count as in a client's backtrace, inlined ones too.

use super::{Call, Error, Inspector};
use crate::debuggee::Thread;
use crate::gpu::{Lane, Wave};
use crate::symbols::value::{Bound, Expression, Source, Value, ValueError};
use crate::symbols::{Catalog, Scope, Stopped, unwind};

/// Which of these calls has a frame, and how many inlined functions are within the frame's there.
fn find_frame<'a>(
    calls: impl Iterator<Item = (&'a Catalog, u64)>,
    frame: usize,
) -> Result<(usize, usize), ValueError> {
    let inlined = |(index, (catalog, site)): (usize, (&Catalog, u64))| {
        (0..catalog.places(site).len().max(1)).map(move |it| (index, it))
    };
    calls
        .enumerate()
        .flat_map(inlined)
        .nth(frame)
        .ok_or(ValueError::NoFrame(frame))
}

impl Inspector<'_> {
    /// An expression's value for each lane of a mask.
    pub fn evaluate(
        self,
        expression: &Expression,
        wave: &Wave,
        lanes: u64,
        frame: usize,
    ) -> Result<Vec<(Lane, Value)>, Error> {
        let catalog = self.process.catalog();
        let wave = Stopped::new(self.process.gpu()?, wave.id())?;
        let frames = unwind::frames(&wave, catalog)?;
        let (index, inlined) = find_frame(frames.iter().map(|it| (catalog, it.site())), frame)?;
        let (frame, wave) = (&frames[index], &wave);
        let bound = expression.bind(catalog, frame.site(), inlined)?;
        let value = |lane: Lane| {
            bound
                .value(&Scope {
                    wave,
                    frame,
                    lane: lane.0.into(),
                })
                .unwrap_or_else(Value::Unavailable)
        };
        Ok(Lane::each_of(lanes)
            .map(|lane| (lane, value(lane)))
            .collect())
    }

    /// Hands `look` an expression and the frame to evaluate it in: a host thread's, or a wave's focus lane's.
    pub fn in_frame<T>(
        self,
        expression: &Expression,
        thread: Thread,
        frame: usize,
        look: impl FnOnce(&Bound, &dyn Source) -> T,
    ) -> Result<T, Error> {
        let among = |calls: &[Call]| {
            let (index, inlined) = find_frame(calls.iter().map(|it| (it.catalog, it.site)), frame)?;
            let Call {
                catalog,
                site,
                source,
                ..
            } = calls[index];
            Ok(look(
                &expression.bind(catalog, site, inlined)?,
                source.ok_or(ValueError::NoFrame(frame))?,
            ))
        };
        match thread {
            Thread::Wave(wave) => self.with_calls(wave, self.process.lane_of(thread), among)?,
            Thread::Host(tid) => {
                let stacks = self.host_stacks(vec![tid]);
                let stack = stacks.iter().next();
                among(&stack.as_ref().map_or(Vec::new(), |it| it.calls()))
            }
        }
    }
}
