//! The environment that a process was started with.

use std::fs;

/// The contents of `/proc/PID/environ`.
pub struct Environment(String);

impl Environment {
    /// It is empty for a process that has ended, or that is another user's.
    pub fn of(pid: i32) -> Self {
        let bytes = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        Self::parse(&bytes)
    }

    pub fn parse(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into_owned())
    }

    /// These variables, and those of `other` that they lack.
    pub fn followed_by(self, other: &Self) -> Self {
        Self(self.0 + "\0" + &other.0)
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split('\0').filter_map(|entry| entry.split_once('='))
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.iter()
            .find_map(|(name, value)| (name == wanted).then_some(value))
    }
}
