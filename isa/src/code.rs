//! The instruction cache: words as they were when first fetched, and their decoding.

use std::collections::BTreeMap;

use crate::encoded::MAX_WORDS;
use crate::instruction::Instruction;
use crate::memory::check_aperture;
use crate::operand::Banks;
use crate::{Access, Fault, Memory, Target};

const LINE_WORDS: usize = 256;
const LINE_BYTES: u64 = 4 * LINE_WORDS as u64;

struct Line {
    address: u64,
    words: [u32; LINE_WORDS],
    /// The instruction that starts at each word, once a wave has got there.
    decoded: [Option<Box<Instruction>>; LINE_WORDS],
}

/// The code that waves of one target have fetched from one address space.
/// Like the hardware's cache, it does not notice writes.
#[derive(Default)]
pub struct CodeCache {
    lines: Vec<Line>,
    by_address: BTreeMap<u64, usize>,
    /// The line that served the last instruction.
    recent: usize,
}

impl CodeCache {
    /// Forgets all code, so that waves fetch it anew.
    pub fn invalidate(&mut self) {
        self.lines.clear();
        self.by_address.clear();
    }

    #[inline(always)]
    pub(crate) fn instruction(
        &mut self,
        target: &Target,
        pc: u64,
        banks: Banks,
        memory: &mut dyn Memory,
    ) -> Result<&Instruction, Fault> {
        let (address, word) = (pc & !(LINE_BYTES - 1), (pc % LINE_BYTES / 4) as usize);
        if self
            .lines
            .get(self.recent)
            .is_none_or(|line| line.address != address)
        {
            self.recent = self.line(address, memory)?;
        }
        if (self.lines[self.recent].decoded[word].as_ref()).is_none_or(|it| it.banks != banks) {
            self.decode(*target, word, banks, memory)?;
        }
        Ok(self.lines[self.recent].decoded[word]
            .as_deref()
            .expect("it was just decoded"))
    }

    /// Decodes an instruction of the recent line. Its end may lie in the next.
    #[cold]
    fn decode(
        &mut self,
        target: Target,
        word: usize,
        banks: Banks,
        memory: &mut dyn Memory,
    ) -> Result<(), Fault> {
        let line = &self.lines[self.recent];
        let here = MAX_WORDS.min(LINE_WORDS - word);
        let mut words = [0; MAX_WORDS];
        words[..here].copy_from_slice(&line.words[word..word + here]);
        let mut instruction = Instruction::decode(target, words, banks);
        if instruction.length > here {
            let next = self.line(line.address.wrapping_add(LINE_BYTES), memory)?;
            words[here..].copy_from_slice(&self.lines[next].words[..MAX_WORDS - here]);
            instruction = Instruction::decode(target, words, banks);
        }
        self.lines[self.recent].decoded[word] = Some(Box::new(instruction));
        Ok(())
    }

    #[inline(never)]
    fn line(&mut self, address: u64, memory: &mut dyn Memory) -> Result<usize, Fault> {
        if let Some(&index) = self.by_address.get(&address) {
            return Ok(index);
        }
        check_aperture(address, Access::Execute)?;
        let mut words = [0; LINE_WORDS];
        memory.fetch(address, bytemuck::cast_slice_mut(&mut words))?;
        self.by_address.insert(address, self.lines.len());
        self.lines.push(Line {
            address,
            words,
            decoded: [const { None }; LINE_WORDS],
        });
        Ok(self.lines.len() - 1)
    }
}
