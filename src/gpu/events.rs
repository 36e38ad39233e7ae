//! What has happened on the GPUs since the last poll.

use super::device::driver::Waker;
use super::{Event, WaveId};

#[derive(Default)]
pub struct Events {
    waiting: Vec<Event>,
    /// Makes the event loop poll. A core has none.
    waker: Option<Waker>,
}

impl Events {
    pub fn waking(waker: Waker) -> Self {
        Self {
            waiting: Vec::new(),
            waker: Some(waker),
        }
    }

    pub fn emit(&mut self, event: Event) {
        log::debug!("{event:?}");
        if let (true, Some(waker)) = (self.waiting.is_empty(), &self.waker) {
            waker.wake();
        }
        self.waiting.push(event);
    }

    /// Puts an event before all that wait, since they depend on it.
    pub fn emit_first(&mut self, event: Event) {
        self.waiting.insert(0, event);
    }

    pub fn notice(&mut self, text: impl ToString) {
        self.emit(Event::Notice(text.to_string()));
    }

    pub fn contains(&self, event: &Event) -> bool {
        self.waiting.contains(event)
    }

    /// The waves whose stops no poll has returned yet.
    pub fn stopped_waves(&self) -> impl Iterator<Item = WaveId> {
        self.waiting.iter().filter_map(|event| match event {
            Event::WaveStopped(wave) => Some(*wave),
            _ => None,
        })
    }

    pub fn take(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.waiting)
    }
}
