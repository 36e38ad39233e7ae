//! Text for the user that waits for a packet to carry it.

#[derive(Default)]
pub struct Notices {
    waiting: Vec<Notice>,
}

struct Notice {
    text: String,
    is_logged: bool,
}

impl Notices {
    /// Adds a line, even if the same one is waiting.
    pub fn add(&mut self, text: String) {
        self.waiting.push(Notice {
            text,
            is_logged: false,
        });
    }

    /// Adds a line, unless the same one is waiting.
    pub fn tell(&mut self, text: String) {
        if !self.has(&text) {
            self.add(text);
        }
    }

    /// Like [`Self::tell`], and writes it to the daemon's log as well.
    pub fn warn(&mut self, text: String) {
        if !self.has(&text) {
            log::warn!("{text}");
            self.waiting.push(Notice {
                text,
                is_logged: true,
            });
        }
    }

    /// For work on the GPU side whose failure can only be told to the user.
    pub fn unless_failed<T>(&mut self, outcome: crate::gpu::Result<T>) -> Option<T> {
        // The host side reports an exit, which may come at any moment.
        outcome
            .map_err(|error| (!error.is_process_gone()).then(|| self.warn(error.to_string())))
            .ok()
    }

    fn has(&self, text: &str) -> bool {
        self.waiting.iter().any(|notice| notice.text == text)
    }

    pub fn take(&mut self) -> impl Iterator<Item = String> {
        self.waiting.drain(..).map(|notice| notice.text)
    }

    /// For when no packet can carry them: writes to the log those that are not there yet.
    pub fn log(&mut self) {
        for notice in self.waiting.drain(..).filter(|notice| !notice.is_logged) {
            log::warn!("{}", notice.text);
        }
    }
}
