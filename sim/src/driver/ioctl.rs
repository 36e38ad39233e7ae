//! An ioctl's argument on its way in and out.

use std::fmt::Debug;
use std::fs::File;
use std::sync::Arc;

use bytemuck::Pod;
use wavestub_arch::Field;
use wavestub_kfd::Ioctl;

use crate::gpu::UserMemory;
use crate::link::Call;
use crate::wire::Reply;

/// A request's number within its type.
pub const NUMBER: Field = Field::bits(7, 0);
/// A request's type: the driver that it is for.
pub const TYPE: Field = Field::bits(15, 8);
const SIZE: Field = Field::bits(29, 16);
const COPIES_OUT: Field = Field::bit(31);

/// Whether `request` is `T`'s. As in the kernel, its size does not matter.
pub fn is<T: Ioctl>(request: u32) -> bool {
    NUMBER.get(request) == NUMBER.get(T::REQUEST)
}

/// An ioctl that has not been answered.
#[derive(Debug)]
pub struct Pending<T> {
    /// The call.
    pub call: Call,
    /// The caller's memory.
    pub user: Arc<UserMemory>,
    /// The argument. As in the kernel, a shorter one is padded with zeros.
    pub argument: T,
}

impl<T: Pod + Debug> Pending<T> {
    fn size(call: &Call) -> usize {
        size_of::<T>().min(SIZE.get(call.request.operands[0] as u32) as usize)
    }

    /// Reads the argument of `call`, or else answers it with the error.
    pub fn read(call: Call, user: &Arc<UserMemory>) -> Option<Self> {
        let mut argument = T::zeroed();
        let bytes = &mut bytemuck::bytes_of_mut(&mut argument)[..Self::size(&call)];
        if let Err(error) = user.read(call.request.operands[1], bytes) {
            call.answer(Err(error));
            return None;
        }
        Some(Self {
            call,
            user: user.clone(),
            argument,
        })
    }

    /// Writes the argument back, as the kernel does even after an error.
    pub fn write_back(&self) -> nix::Result<()> {
        let [request, address] = self.call.request.operands;
        if !COPIES_OUT.is_set(request as u32) {
            return Ok(());
        }
        self.user.write(
            address,
            &bytemuck::bytes_of(&self.argument)[..Self::size(&self.call)],
        )
    }

    /// Writes the argument back and wakes the caller with a count.
    pub fn finish_with(self, result: nix::Result<u32>) {
        log::debug!("{}: {:x?} = {result:?}", self.call.pid, self.argument);
        let result = self.write_back().and(result);
        self.call.answer(result.map(i64::from));
    }

    /// Writes the argument back and gives the caller a file, to be used as `reply` says.
    pub fn finish_with_file(self, reply: Reply, file: &File) {
        log::debug!("{}: {:x?} = {reply:x?}", self.call.pid, self.argument);
        match self.write_back() {
            Ok(()) => self.call.answer_with(reply, file),
            Err(error) => self.call.answer(Err(error)),
        }
    }

    /// Writes the argument back and wakes the caller.
    pub fn finish(self, result: nix::Result<()>) {
        self.finish_with(result.map(|()| 0));
    }
}

/// Answers `call` at once, with what `work` makes of its argument.
pub fn answer<T: Pod + Debug>(
    call: Call,
    user: &Arc<UserMemory>,
    work: impl FnOnce(&mut T) -> nix::Result<()>,
) {
    if let Some(mut pending) = Pending::<T>::read(call, user) {
        let result = work(&mut pending.argument);
        pending.finish(result);
    }
}
