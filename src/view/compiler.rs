//! The libraries of the runtime's compiler, which gdb hears of only when its user asks.
//!
//! Every HIP program loads them, and hardly any stops in them. Their symbols and unwind tables are
//! most of what gdb would fetch. They are comgr, and what nothing but comgr needs.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use crate::debuggee::Process;
use crate::host::HostState;
use crate::host::libraries::{self, Library};

const COMGR: &str = "libamd_comgr";
/// Where the loader has probes, gdb asks for the list again only if a path for libraries is set.
const ASK: &str = "with solib-search-path -- sharedlibrary";

#[derive(Clone, Copy, Default, PartialEq)]
enum Listing {
    #[default]
    NeverListed,
    Withheld,
    /// gdb has shown a stop, so a request for the list is now its user's.
    OnRequest,
    Listed,
}

#[derive(Clone, Default)]
pub(super) struct Compiler {
    listing: Listing,
    /// The dynamic sections of the libraries that gdb has not heard of.
    withheld: Vec<u64>,
    /// What each library needs, by its path.
    needs: HashMap<PathBuf, Vec<PathBuf>>,
}

impl Compiler {
    pub fn note_shown_stop(&mut self) {
        if self.listing == Listing::Withheld {
            self.listing = Listing::OnRequest;
        }
    }

    pub fn note_resume(&mut self) {
        if self.listing == Listing::OnRequest {
            self.listing = Listing::Withheld;
        }
    }

    /// gdb has asked for the libraries, of which `list` is the loader's list. Decides what it gets.
    pub fn note_request(&mut self, host: &dyn HostState, list: &[Library]) {
        (self.listing, self.withheld) = match self.listing {
            Listing::OnRequest | Listing::Listed => (Listing::Listed, Vec::new()),
            _ => (Listing::Withheld, self.own(host, list).unwrap_or_default()),
        };
    }

    pub fn withholds(&self, library: &Library) -> bool {
        self.withheld.contains(&library.dynamic)
    }

    fn own(&mut self, host: &dyn HostState, list: &[Library]) -> Option<Vec<u64>> {
        let names = Vec::from_iter(
            list.iter()
                .map(|it| it.name.file_name().unwrap_or_default()),
        );
        let comgr =
            (names.iter()).position(|it| it.as_encoded_bytes().starts_with(COMGR.as_bytes()))?;
        let places: HashMap<_, _> = names.into_iter().zip(0..).collect();
        // These libraries and all that they need, except by way of comgr.
        let mut with_needs = |mut waiting: Vec<usize>| {
            let mut found = BTreeSet::from_iter(waiting.clone());
            while let Some(library) = waiting.pop().map(|at| &list[at]) {
                let needs = (self.needs.entry(library.name.clone()))
                    .or_insert_with(|| libraries::needed(host, library));
                let needs = needs.iter().filter_map(|it| places.get(it.file_name()?));
                waiting.extend(needs.filter(|at| **at != comgr && found.insert(**at)));
            }
            found
        };
        let own = with_needs(vec![comgr]);
        // One that came before comgr was loaded for another reason.
        let others = (0..list.len()).filter(|at| *at < comgr || !own.contains(at));
        let wanted = with_needs(others.collect());
        Some(
            own.difference(&wanted)
                .map(|at| list[*at].dynamic)
                .collect(),
        )
    }

    /// Advice for a thread that a signal has stopped in one of them.
    pub fn advice(&self, process: &Process, pc: u64) -> Option<String> {
        let maps = (!self.withheld.is_empty()).then(|| process.host().mappings().ok())??;
        let file_at = |address| Some(&maps.iter().find(|it| it.range.contains(&address))?.path);
        let here = file_at(pc)?;
        (self.withheld.iter().any(|it| file_at(*it) == Some(here)))
            .then(|| format!("this is in the runtime's compiler: `{ASK}` reads its symbols"))
    }
}
