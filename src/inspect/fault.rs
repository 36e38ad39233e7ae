//! What stopped a process or a wave, in words.

use serde::Serialize;

use super::{Address, Inspector};
use crate::debuggee::{Reason, Stop, Thread};
use crate::gpu::Wave;
use crate::host::{Signal, Tid};

/// What stopped the process.
#[derive(Clone, Debug, Serialize)]
pub struct Fault {
    pub signal: String,
    pub cause: String,
    /// The address that was touched, where that is known to the byte.
    pub address: Option<Address>,
    /// Whether the place is that of the cause, and not somewhere after it.
    pub exact: bool,
    /// How to make an approximate place exact.
    pub advice: Option<String>,
}

impl Fault {
    fn plain(signal: Signal, cause: String) -> Self {
        Self {
            signal: signal.to_string(),
            cause,
            address: None,
            exact: true,
            advice: None,
        }
    }
}

impl Inspector<'_> {
    /// The fault behind a stop, if it is one.
    pub fn fault(self, stop: &Stop) -> Option<Fault> {
        match (stop.id.thread, &stop.reason) {
            (Thread::Host(tid), Reason::Signal(signal)) => Some(self.host_fault(tid, *signal)),
            (Thread::Host(_), Reason::GpuException(signal, cause)) => {
                Some(Fault::plain(*signal, cause.clone()))
            }
            (Thread::Host(_), _) => None,
            (Thread::Wave(id), _) => self.wave_fault(self.process.wave(id).ok()?),
        }
    }

    /// A wave's fatal exception, if it has one.
    pub fn wave_fault(self, wave: &Wave) -> Option<Fault> {
        let stop = wave.stop().filter(|stop| stop.is_fatal())?;
        let address = stop.bad_access().and_then(|access| access.operands);
        let hint = self
            .process
            .describe()
            .cause_line(wave)
            .map(|line| format!(", probably at {line}"));
        let cause = format!("{stop}{}", hint.unwrap_or_default());
        Some(Fault {
            address: address.map(|(.., address)| Address(address)),
            exact: stop.exact,
            advice: self.process.describe().advice(wave.id()),
            ..Fault::plain(Signal(stop.signal() as i32), cause)
        })
    }

    fn host_fault(self, tid: Tid, signal: Signal) -> Fault {
        /// The start of x86-64's `siginfo_t`: number, errno, code, padding, and a fault's address.
        type Start = [i32; 6];
        let info = self.process.host().siginfo(tid).unwrap_or_default();
        let start = info
            .get(..size_of::<Start>())
            .map(bytemuck::pod_read_unaligned::<Start>);
        let [_, _, code, _, low, high] = start.unwrap_or_default();
        let touches_memory = [libc::SIGSEGV, libc::SIGBUS].contains(&signal.0);
        let has_address = touches_memory && code > 0 && code != libc::SI_KERNEL;
        let address = has_address.then(|| u64::from(high as u32) << 32 | u64::from(low as u32));
        let cause = match (address, signal.0) {
            (Some(address), _) => format!("a host thread made a bad access at {address:#x}"),
            (None, libc::SIGABRT) => "a host thread aborted".into(),
            (None, _) if code > 0 || start.is_none() => "a host thread faulted".into(),
            (None, _) => format!("process {low} sent it"),
        };
        Fault {
            address: address.map(Address),
            ..Fault::plain(signal, cause)
        }
    }
}
