//! A backtrace as text, whole or with the frames that users seldom need folded away.

use std::fmt::{self, Display, Formatter};

use super::text::{Plain, counted};
use crate::inspect::{Frame, Origin, Place};

/// The most lines from each end of a backtrace: a thread's, and one from the past. JSON has all.
const AT_EACH_END: usize = 32;
const AT_EACH_END_IN_BRIEF: usize = 4;
/// The most characters of a name or a value, unless the text is verbose.
const WIDEST: usize = 120;

/// Text that may be cut short.
pub struct Clipped<T>(pub T, pub bool);

impl<T: Display> Display for Clipped<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (text, verbose) = (self.0.to_string(), self.1);
        match text.char_indices().nth(WIDEST).filter(|_| !verbose) {
            Some((end, _)) => write!(f, "{}...", Plain(&text[..end])),
            None => Plain(text).fmt(f),
        }
    }
}

pub struct Backtrace<'a> {
    pub frames: &'a [Frame],
    pub verbose: bool,
    /// Whether it is of a launch or an allocation, and so gets less room and a deeper margin.
    pub is_past: bool,
}

/// Whether a thread is one that the runtime has started for itself.
pub fn is_runtimes_thread(frames: &[Frame]) -> bool {
    let outermost = frames.iter().rfind(|frame| frame.origin != Origin::System);
    outermost.is_some_and(|frame| frame.origin == Origin::Runtime)
}

impl Backtrace<'_> {
    /// The frames of each line, with the depth of the first.
    fn lines(&self) -> Vec<(usize, &[Frame])> {
        let mut frames = self.frames;
        if self.verbose {
            return frames.chunks(1).enumerate().collect();
        }
        // What starts a program or a thread is always the same.
        let is_start = |it: &Frame| {
            it.origin == Origin::System || it.place.function.as_deref() == Some("_start")
        };
        if let Some(last) = frames.iter().rposition(|it| !is_start(it)) {
            frames = &frames[..=last];
        }
        let own = frames
            .iter()
            .position(|it| matches!(it.origin, Origin::Gpu | Origin::Program | Origin::Python));
        let below = frames[..own.unwrap_or(frames.len())]
            .iter()
            .rposition(|it| it.origin == Origin::Runtime);
        let (runtime, rest) = frames.split_at(below.map_or(0, |last| last + 1));
        let is_opaque = |it: &Frame| it.origin == Origin::Library && it.place.line.is_none();
        let runs = rest.chunk_by(|a, b| is_opaque(a) && is_opaque(b));
        // Of a library's frames, the first says what it does and the last how it was called.
        let parts = runs.flat_map(|run| <[_; 2]>::from(run.split_at(1)));
        let mut depth = 0;
        let numbered = |part: &'_ [Frame]| {
            depth += part.len();
            depth - part.len()
        };
        let parts = Vec::from_iter(
            [runtime]
                .into_iter()
                .chain(parts)
                .filter(|part| !part.is_empty()),
        );
        parts
            .iter()
            .copied()
            .map(numbered)
            .zip(parts.iter().copied())
            .collect()
    }

    fn write_line(&self, f: &mut Formatter<'_>, depth: usize, frames: &[Frame]) -> fmt::Result {
        let frame = frames
            .iter()
            .rfind(|it| it.place.function.is_some())
            .unwrap_or(&frames[frames.len() - 1]);
        if let [_, _, ..] = frames {
            let outermost = &frames[frames.len() - 1];
            let name = frame
                .place
                .function
                .as_ref()
                .filter(|_| frame.place.object == outermost.place.object);
            write!(f, "#{depth}-{} ", depth + frames.len() - 1)?;
            name.iter()
                .try_for_each(|name| write!(f, "{} ", Clipped(name, false)))?;
            let object = outermost.place.object.as_deref().unwrap_or("??");
            return writeln!(
                f,
                "in {}",
                Plain(object.rsplit('/').next().unwrap_or(object))
            );
        }
        write!(f, "#{depth:<2} {}", Located(&frame.place, self.verbose))?;
        if frame.place.line.is_none()
            && frame.place.object.is_none()
            && frame.origin != Origin::Python
        {
            write!(f, " at {}", frame.pc)?;
        }
        writeln!(f)?;
        let mut locals = frame.locals.iter();
        locals.try_for_each(|it| {
            write!(f, "        {} = {}", Plain(&it.name), Plain(&it.value))?;
            if let Some(last) = &it.last_known {
                write!(f, ", last known as {}", Plain(&last.value))?;
                last.line
                    .iter()
                    .try_for_each(|line| write!(f, " from line {line}"))?;
            }
            writeln!(f)
        })
    }
}

impl Display for Backtrace<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let lines = self.lines();
        let kept = if self.is_past && !self.verbose {
            AT_EACH_END_IN_BRIEF
        } else {
            AT_EACH_END
        };
        let margin = if self.is_past { "    " } else { "  " };
        let hidden = kept..lines.len().saturating_sub(kept);
        for (index, (depth, frames)) in lines.iter().enumerate() {
            if hidden.len() < 2 || !hidden.contains(&index) {
                f.write_str(margin)?;
                self.write_line(f, *depth, frames)?;
            } else if index == hidden.start {
                writeln!(
                    f,
                    "{margin}... {}",
                    counted(lines[hidden.end].0 - depth, "more frame")
                )?;
            }
        }
        Ok(())
    }
}

/// A function with its line, or else with its object.
pub struct Located<'a>(pub &'a Place, pub bool);

impl Display for Located<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(place, verbose) = *self;
        Clipped(place.function.as_deref().unwrap_or("??"), verbose).fmt(f)?;
        match (&place.file, place.line, &place.object, place.offset) {
            (Some(file), Some(line), ..) => write!(f, " at {}:{line}", Plain(file)),
            (.., Some(object), Some(offset)) => write!(f, " in {}+{offset}", Plain(object)),
            (Some(file), ..) => write!(f, " in {}", Plain(file)),
            _ => Ok(()),
        }
    }
}
