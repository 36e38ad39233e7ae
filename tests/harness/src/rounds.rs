//! `rounds.hip`, a job that checks itself, does as it is told, and says where its code is.

use std::process::Command;

use crate::{Process, Sample, assert_matches};

/// Addresses in the job.
#[derive(Clone, Copy)]
pub struct Places {
    /// An instruction that each of a round's waves runs once.
    pub site: u64,
    /// The host function that each round and each order ends in.
    pub checkpoint: u64,
    /// A host function that sleeps for a moment.
    pub nap: u64,
    /// The memory that each round changes.
    pub cells: u64,
}

/// The running job.
pub struct Rounds {
    /// The job, or whatever started it.
    pub process: Process,
    /// The job's own process id.
    pub pid: u32,
    orders: usize,
}

impl Rounds {
    /// The waves in a round. Each is a workgroup.
    pub const WAVES: u32 = 6;

    /// Starts it on the node that the test is on, through `launcher`, in one of the sample's modes.
    #[track_caller]
    pub fn start(launcher: &[&str], mode: &str) -> Self {
        let module = Sample::new("module.hip").flags(["--genco", "-DNAME=first", "-DAMOUNT=1"]);
        let mut command = Command::new("env");
        // Without this, some GPUs do not record the workgroup of a wave that starts undebugged.
        command.arg("HSA_ENABLE_DEBUG=1").args(launcher);
        command.args([
            Sample::new("rounds.hip").build(),
            module.build(),
            mode.into(),
        ]);
        let process = Process::spawn(&command);
        let pid = process
            .stdout
            .wait_for(r"job (\d+) starts")
            .parse()
            .expect("a number");
        Self {
            process,
            pid,
            orders: 0,
        }
    }

    /// Gives it one of the sample's letters.
    pub fn order(&mut self, letter: char) {
        self.process.write(&letter.to_string());
        self.orders += 1;
    }

    /// Whether it has carried out every order.
    pub fn is_done(&self) -> bool {
        self.process
            .stdout
            .text()
            .ends_with(&format!("done {}\n", self.orders))
    }

    fn status(&self) -> String {
        std::fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap_or_default()
    }

    /// Whether it is gone, or only waits to be collected.
    pub fn has_ended(&self) -> bool {
        crate::capture(&self.status(), r"^State:\s+[^ZX\s]").is_none()
    }

    /// Whether a debugger has it.
    pub fn is_traced(&self) -> bool {
        crate::capture(&self.status(), r"^TracerPid:\s+[1-9]").is_some()
    }

    /// The addresses in its latest program, once it [is done](Self::is_done).
    #[track_caller]
    pub fn places(&self) -> Places {
        let text = self.process.stdout.text();
        let find = |name| {
            let digits = assert_matches(&text, &format!(r"(?s).* {name} (\w+)"));
            u64::from_str_radix(digits, 16).expect("an address")
        };
        let [site, checkpoint, nap, cells] = ["site", "checkpoint", "nap", "cells"].map(find);
        Places {
            site,
            checkpoint,
            nap,
            cells,
        }
    }
}
