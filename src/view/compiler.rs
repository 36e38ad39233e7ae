//! The libraries of the runtime's compiler, which gdb hears of only when its user asks.
//!
//! Every HIP program loads them, and hardly any stops in them. Their symbols and unwind tables are
//! most of what gdb would fetch.

use std::path::Path;

use crate::debuggee::Process;
use crate::host::libraries::Library;

const COMGR: &str = "libamd_comgr";
/// These count only after it in the loader's list. A program's own come earlier.
const ITS_OWN: [&str; 2] = ["libLLVM", "libclang-cpp"];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Compiler {
    #[default]
    NeverListed,
    Withheld,
    /// gdb has shown a stop, so a request for the list is now its user's.
    OnRequest,
    Listed,
}

fn is_named(path: &Path, start: &str) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

impl Compiler {
    pub fn note_shown_stop(&mut self) {
        if *self == Self::Withheld {
            *self = Self::OnRequest;
        }
    }

    pub fn note_resume(&mut self) {
        if *self == Self::OnRequest {
            *self = Self::Withheld;
        }
    }

    /// Takes them out of a list that gdb has asked for, unless they are wanted.
    pub fn filter(&mut self, list: &mut Vec<Library>) {
        if matches!(self, Self::OnRequest | Self::Listed) {
            *self = Self::Listed;
            return;
        }
        *self = Self::Withheld;
        let mut is_after = false;
        list.retain(|Library { name, .. }| {
            is_after |= is_named(name, COMGR);
            !(is_named(name, COMGR) || (is_after && ITS_OWN.iter().any(|it| is_named(name, it))))
        });
    }

    /// Advice for a thread that a signal has stopped in one of them.
    pub fn advice(self, process: &Process, pc: u64) -> Option<String> {
        let maps = (self != Self::Listed).then(|| process.host().mappings().ok())??;
        let path = &maps.iter().find(|it| it.range.contains(&pc))?.path;
        let is_withheld = [COMGR].iter().chain(&ITS_OWN).any(|it| is_named(path, it));
        is_withheld
            .then(|| "this is in the runtime's compiler: `sharedlibrary` reads its symbols".into())
    }
}
