//! HSA signals, as `amd_hsa_signal.h` lays them out.

use wavestub_isa::{Fault, Memory};

use super::Interrupt;
use super::space::Port;

const VALUE: u64 = 8;
const MAILBOX: u64 = 16;
const EVENT_ID: u64 = 24;
const TIMES: u64 = 32;

/// The address of a signal. 0 stands for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Signal(pub u64);

impl Signal {
    /// The signal, unless it stands for none.
    pub fn present(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }

    fn field(self, offset: u64) -> u64 {
        self.0.wrapping_add(offset)
    }

    /// Its value.
    pub fn value(self, port: &mut Port) -> Result<i64, Fault> {
        port.get(self.field(VALUE))
    }

    /// Records when its packet started and ended.
    pub fn stamp(self, port: &mut Port, times: [u64; 2]) -> Result<(), Fault> {
        port.put(self.field(TIMES), times)
    }

    /// Changes its value, and gives the interrupt that wakes its waiters if they can sleep.
    pub fn update(
        self,
        port: &mut Port,
        update: &dyn Fn(u64) -> u64,
    ) -> Result<Option<Interrupt>, Fault> {
        // The host may destroy the signal as soon as it sees the value.
        let mailbox: u64 = port.get(self.field(MAILBOX))?;
        let event: u32 = port.get(self.field(EVENT_ID))?;
        port.atomic(self.field(VALUE), 8, update)?;
        if mailbox == 0 {
            return Ok(None);
        }
        port.put(mailbox, u64::from(event))?;
        Ok(Some(Interrupt::Event(event)))
    }
}
