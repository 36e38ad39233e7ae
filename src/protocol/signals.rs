//! Signal numbers on the wire: gdb has its own numbering, and lldb uses Linux's.

use gdbstub::common::Signal as Gdb;

use crate::host::Signal;
use crate::view::Client;

/// gdb's numbers for Linux's signals 1 to 31.
const STANDARD: [Gdb; 31] = [
    Gdb::SIGHUP,
    Gdb::SIGINT,
    Gdb::SIGQUIT,
    Gdb::SIGILL,
    Gdb::SIGTRAP,
    Gdb::SIGABRT,
    Gdb::SIGBUS,
    Gdb::SIGFPE,
    Gdb::SIGKILL,
    Gdb::SIGUSR1,
    Gdb::SIGSEGV,
    Gdb::SIGUSR2,
    Gdb::SIGPIPE,
    Gdb::SIGALRM,
    Gdb::SIGTERM,
    Gdb::UNKNOWN,
    Gdb::SIGCHLD,
    Gdb::SIGCONT,
    Gdb::SIGSTOP,
    Gdb::SIGTSTP,
    Gdb::SIGTTIN,
    Gdb::SIGTTOU,
    Gdb::SIGURG,
    Gdb::SIGXCPU,
    Gdb::SIGXFSZ,
    Gdb::SIGVTALRM,
    Gdb::SIGPROF,
    Gdb::SIGWINCH,
    Gdb::SIGIO,
    Gdb::SIGPWR,
    Gdb::SIGSYS,
];

/// The number by which `client` knows a signal.
pub fn to_wire(signal: Signal, client: Client) -> u8 {
    match (client, signal.0) {
        (Client::Lldb, number) => number as u8,
        (Client::Gdb, number @ 1..=31) => STANDARD[number as usize - 1].0,
        (Client::Gdb, 32) => Gdb::SIG32.0,
        (Client::Gdb, number @ 33..=63) => Gdb::SIG33.0 + (number - 33) as u8,
        (Client::Gdb, 64) => Gdb::SIG64.0,
        (Client::Gdb, _) => Gdb::UNKNOWN.0,
    }
}

/// The signal that `client` means by `number`, if Linux has it.
pub fn from_wire(number: u8, client: Client) -> Option<Signal> {
    (1..=Signal::LAST.0)
        .map(Signal)
        .find(|signal| to_wire(*signal, client) == number)
}
