//! Stops at what a check has found. The launch has yet to run, so its workgroup is replayed up to
//! the finding and shown as it will be then, with a history that leads both ways.

use serde::{Deserialize, Serialize};

use super::{Process, Reason, Stop, Thread};
use crate::check::{self, Finding, Place};
use crate::gpu::{Lane, Note, Wave, WaveId};
use crate::replay::History;

const NOTE: u32 = u32::from_be_bytes(*b"WFND");
/// How many instructions past a finding can be stepped through before the real waves take over.
const AHEAD: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Found {
    /// One of the waves that the launch is held in.
    pub wave: WaveId,
    /// Its place among the ledger's entries.
    pub number: usize,
    pub finding: Finding,
}

/// What a core keeps of a finding. `docs/core-files.md` has its layout.
#[derive(Serialize, Deserialize)]
struct FindingNote {
    version: u32,
    held_wave: u64,
    text: String,
    workgroup: [u32; 3],
    wave: u32,
    lane: Option<u8>,
    pc: u64,
    executed: u64,
}

impl FindingNote {
    const VERSION: u32 = 1;
}

impl Process {
    /// The finding that it is stopped at.
    pub fn finding(&self) -> Option<&Found> {
        let is_at_one = matches!(self.stops.exception()?.reason, Reason::Finding(_));
        self.image.checks.last.as_ref().filter(|_| is_at_one)
    }

    /// Shows a held launch's workgroup at a place, and gives the wave that is there, or else why it cannot.
    fn show_place(&mut self, held: WaveId, place: Place, ahead: u64) -> Result<WaveId, String> {
        self.leave_past();
        if self.settings.non_stop {
            return Err("other threads run on in non-stop mode".into());
        }
        let moment = (place.wave, place.pc, place.executed);
        let replay = || -> Result<_, Box<dyn std::error::Error>> {
            let gpu = self.gpu()?;
            Ok(History::ahead(
                gpu,
                gpu.wave(held)?,
                place.workgroup,
                moment,
                ahead,
            )?)
        };
        let (history, wave) = replay().map_err(|error| error.to_string())?;
        self.enter_history(history, wave);
        let lanes = self.wave(wave).map_or(0, Wave::lanes);
        self.image.focus.extend(
            place
                .lane
                .filter(|it| u32::from(*it) < lanes)
                .map(|lane| (wave, Lane(lane))),
        );
        Ok(wave)
    }

    /// Lets `look` see the wave at one of the places of the finding that it is stopped at, or
    /// says why that cannot be shown.
    pub fn visit<T>(
        &mut self,
        place: Place,
        look: impl FnOnce(&Self, WaveId) -> T,
    ) -> Result<T, String> {
        let (held, focus) = (
            self.finding().ok_or("it is not at a finding")?.wave,
            self.image.focus.clone(),
        );
        let seen = self.in_present(|process| {
            let wave = process.show_place(held, place, 1)?;
            Ok(look(process, wave))
        });
        self.image.focus = focus;
        seen
    }

    fn stop_at(&mut self, held: WaveId, place: Place, mut text: String) -> Stop {
        let shown = self.show_place(held, place, AHEAD);
        if let Err(why) = &shown {
            let (line, [x, y, z]) = (self.catalog().line_at(place.pc), place.workgroup);
            let line = line.map_or(format!("{:#x}", place.pc), |it| {
                format!("{}:{}", it.file, it.line)
            });
            text += &format!(
                "; that is at {line} in wave {} of workgroup ({x},{y},{z}), which cannot be shown there, as {why}; so the launch is at its start",
                place.wave
            );
        }
        Stop {
            id: self.id(Thread::Wave(shown.unwrap_or(held))),
            reason: Reason::Finding(text.replace(char::is_control, " ")),
        }
    }

    /// The stop for the next finding, if that is in this thread's launch.
    pub(super) fn take_finding(&mut self, thread: Thread) -> Option<Stop> {
        let found = self
            .image
            .checks
            .news
            .pop_front_if(|it| thread == Thread::Wave(it.wave))?;
        let (finding, entry) = (
            &found.finding,
            self.wave(found.wave).ok()?.dispatch()?.entry,
        );
        let (what, there) = check::describe(self.catalog(), entry, finding);
        let other = finding
            .other
            .and_then(|it| self.catalog().line_at(it.pc))
            .filter(|it| it.line != 0);
        let other = other.map(|it| format!("; {there}: {}", check::line_name(it.file, it.line)));
        let text = format!(
            "{}: {what}{}",
            finding.kind.name_and_tool().0,
            other.unwrap_or_default()
        );
        let stop = self.stop_at(found.wave, finding.place, text);
        self.image.checks.last = Some(found);
        self.attend(stop.id.thread);
        self.stops.report(&stop);
        Some(stop)
    }

    /// Shows the finding that it is stopped at once more, if a client has left it.
    pub(super) fn return_to_finding(&mut self) {
        let is_left = |it: &&Stop| matches!(it.reason, Reason::Finding(_)) && !self.is_in_past();
        let Some(stop) = self.stops.exception().filter(is_left).cloned() else {
            return;
        };
        let shown = match self.is_dumped() {
            true => self.dumped_finding().map(|it| it.id),
            false => (self.rehearse_finding()).map(|wave| self.id(Thread::Wave(wave))),
        };
        if let Some(id) = shown {
            self.stops.report(&Stop { id, ..stop });
        }
    }

    pub(super) fn finding_note(&self) -> Option<Note> {
        let (found, Reason::Finding(text)) = (self.finding()?, &self.stops.exception()?.reason)
        else {
            return None;
        };
        let place = found.finding.place;
        let note = FindingNote {
            version: FindingNote::VERSION,
            held_wave: found.wave.0,
            text: text.clone(),
            workgroup: place.workgroup,
            wave: place.wave,
            lane: place.lane,
            pc: place.pc,
            executed: place.executed,
        };
        Some(Note::of_json(NOTE, &note))
    }

    /// The stop at the finding that a core was saved for.
    pub(super) fn dumped_finding(&mut self) -> Option<Stop> {
        let note: FindingNote = serde_json::from_slice(self.core_note(NOTE)?).ok()?;
        let (held, is_known) = (WaveId(note.held_wave), note.version == FindingNote::VERSION);
        let place = Place {
            workgroup: note.workgroup,
            wave: note.wave,
            lane: note.lane,
            pc: note.pc,
            executed: note.executed,
            ..Place::default()
        };
        (is_known && self.wave(held).is_ok()).then(|| self.stop_at(held, place, note.text))
    }

    /// Replays the finding that it is stopped at, as a reader of its core will.
    pub(super) fn rehearse_finding(&mut self) -> Option<WaveId> {
        let Found { wave, finding, .. } = self.finding()?.clone();
        self.show_place(wave, finding.place, AHEAD).ok()
    }
}
