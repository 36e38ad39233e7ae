//! The addresses that hold a trap, and who wants each one there. It does no I/O.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::symbols::ObjectId;

/// Something that wants a trap at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The client's breakpoint.
    Client,
    /// The source breakpoint with this number.
    Source(usize),
    /// The function that the GPU runtime calls around each change of its code objects.
    CodeLoader,
    /// A kernel's first instruction, while kernels' starts and ends are told.
    KernelEntry,
    /// Likewise, an `s_endpgm`.
    KernelEnd,
    /// A kernel's first instruction, while dispatches are recorded.
    Recording,
    /// Likewise, while its launches are checked.
    Check,
    /// The C library's `exit` and `_exit`, while a job is checked.
    Exit,
    /// A function of a code object that the client has yet to hear of.
    Dormant(ObjectId),
    /// The function that the dynamic loader calls around each change of its list.
    LibraryLoader,
    /// A function of HIP's, while its errors are caught.
    HipFunction,
    /// An address that such a function returns to.
    HipReturn,
}

impl Owner {
    /// Whether a thread that meets its trap can be stopped for the user.
    fn is_breakpoint(self) -> bool {
        matches!(self, Self::Client | Self::Source(_))
    }
}

/// Changes whenever a breakpoint is set, so that a hit that was judged earlier can be told apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revision(u64);

/// A trap stays for as long as it has an owner.
#[derive(Default)]
pub struct Sites {
    /// The same pairs in two orders: a framework can have a site for each of 100,000 kernels.
    by_address: BTreeSet<(u64, Owner)>,
    by_owner: BTreeSet<(Owner, u64)>,
    revision: Revision,
}

impl Sites {
    /// Notes an owner of a trap that has been planted.
    pub fn claim(&mut self, address: u64, owner: Owner) {
        self.by_address.insert((address, owner));
        self.by_owner.insert((owner, address));
        self.revision.0 += u64::from(owner.is_breakpoint());
    }

    /// Takes an owner off a site. Returns whether that was its last, so that its trap must go.
    pub fn release(&mut self, address: u64, owner: Owner) -> bool {
        self.by_owner.remove(&(owner, address));
        self.by_address.remove(&(address, owner)) && !self.is_trapped(address)
    }

    /// Forgets the sites in code that has been unloaded.
    pub fn forget(&mut self, range: Range<u64>) {
        let within = (range.start, Owner::Client)..(range.end, Owner::Client);
        for (address, owner) in self.by_address.extract_if(within, |_| true) {
            self.by_owner.remove(&(owner, address));
        }
    }

    pub fn owners(&self, address: u64) -> impl Iterator<Item = Owner> {
        let from_here = self.by_address.range((address, Owner::Client)..);
        from_here.map_while(move |(at, owner)| (*at == address).then_some(*owner))
    }

    /// An owner's sites, in order.
    pub fn of(&self, owner: Owner) -> impl Iterator<Item = u64> {
        let own = self.by_owner.range((owner, 0)..=(owner, u64::MAX));
        own.map(|(_, address)| *address)
    }

    pub fn has(&self, address: u64, owner: Owner) -> bool {
        self.by_address.contains(&(address, owner))
    }

    pub fn is_trapped(&self, address: u64) -> bool {
        self.owners(address).next().is_some()
    }

    /// Whether a thread that meets the trap at this address can be stopped for the user.
    pub fn has_breakpoint(&self, address: u64) -> bool {
        self.owners(address).any(Owner::is_breakpoint)
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trap_is_in_memory_just_while_it_has_an_owner() {
        let owners = [
            Owner::Client,
            Owner::Source(1),
            Owner::Source(2),
            Owner::KernelEnd,
            Owner::Dormant(ObjectId(0)),
        ];
        let mut random = fastrand::Rng::with_seed(12);
        let (mut sites, mut planted, mut claims) =
            (Sites::default(), BTreeSet::new(), BTreeSet::new());
        for _ in 0..20_000 {
            let (address, owner) = (random.u64(..12), random.choice(owners).unwrap());
            match random.u8(..9) {
                0..4 => {
                    sites.claim(address, owner);
                    planted.insert(address);
                    claims.insert((address, owner));
                }
                4..8 => {
                    claims.remove(&(address, owner));
                    if sites.release(address, owner) {
                        assert!(planted.remove(&address));
                    }
                }
                _ => {
                    let unloaded = address..address + random.u64(..3);
                    sites.forget(unloaded.clone());
                    planted.retain(|at| !unloaded.contains(at));
                    claims.retain(|(at, _)| !unloaded.contains(at));
                }
            }
            assert_eq!(planted, claims.iter().map(|(at, _)| *at).collect());
            let own = claims.iter().filter(|(_, other)| *other == owner);
            assert!(sites.of(owner).eq(own.map(|(at, _)| *at)));
        }
    }
}
