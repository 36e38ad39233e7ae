//! Running with no client: all goes as with no debugger, up to a fault that would end the job.

use super::sites::Owner;
use super::{Process, Reason, Stop};
use crate::host::{Signal, procfs};

impl Stop {
    /// The signal that the program would have got with no debugger.
    pub fn signal(&self) -> Option<Signal> {
        match self.reason {
            // With no debugger, the trap handler ignores a debug trap.
            Reason::GpuException(Signal::TRAP, _) => None,
            Reason::GpuException(signal, _) | Reason::Signal(signal) => Some(signal),
            _ => None,
        }
    }

    /// Whether the stop is a fault that the program does not survive.
    pub fn is_fatal(&self) -> bool {
        match self.reason {
            Reason::Signal(signal) => signal.is_fault() && !procfs::handles(self.id.pid, signal),
            _ => self.signal().is_some(),
        }
    }
}

impl Process {
    /// Prepares to run with no client: only a fault is a stop, and job control works.
    pub fn leave_unattended(&mut self) {
        let signals = (1..=Signal::LAST.0).map(Signal);
        self.settings.passed_signals = signals.filter(|signal| !signal.is_fault()).collect();
        self.deliver_reported_signals();
        self.host.control(|tracee| tracee.job_control = true);
    }

    /// Undoes [`Self::leave_unattended`].
    pub fn await_client(&mut self) {
        self.settings.passed_signals.clear();
        self.host.control(|tracee| tracee.job_control = false);
        self.planter().unplant_all(Owner::Exit);
        self.sharpen_current_stop();
    }
}
