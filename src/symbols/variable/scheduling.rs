//! Spots two kinds of false location that LLVM's scheduler leaves in optimised code.

use wavestub_arch::Register;
use wavestub_arch::effect::Effect;
use wavestub_arch::instruction::Flow;

use super::{Code, Recipe};
use crate::symbols::dwarf::Entry;
use crate::symbols::{CodeObject, ElfAddress, Symbol};

/// A kernel starts with its work-item's coordinates in this many vector registers, or fewer.
const WORK_ITEM_REGISTERS: u16 = 3;
const MOST_LOOKED_AT: usize = 256;

impl CodeObject {
    /// Whether the stretch is just one instruction that writes the recipe's register: the value's
    /// definition, moved past the start of its location.
    pub(super) fn precedes_definition(&self, code: &Code, recipe: &Recipe) -> bool {
        let mut instructions = self.instructions(code.clone());
        instructions.nth(1).is_none() && self.overwrites(code.clone(), recipe, |_| true)
    }

    /// Whether the recipe names a register in which a kernel gets its coordinates, though an
    /// instruction of some other line has written it before the stretch starts.
    pub(super) fn is_stale_work_item(
        &self,
        variable: Entry<'_>,
        function: &Symbol,
        code: &Code,
        recipe: &Recipe,
    ) -> bool {
        let Some((info, declared)) = self.debug_info().zip(variable.declaration_site()) else {
            return false;
        };
        let is_input = |it| matches!(it, Register::Vector(n) if u16::from(n) < WORK_ITEM_REGISTERS);
        // Only the kernel's first straight run is looked at; the scheduler moves nothing further.
        let before = self
            .instructions(function.entry..code.start)
            .take(MOST_LOOKED_AT + 1);
        let before: Vec<_> = before.collect();
        let is_straight = before
            .iter()
            .all(|(_, it)| it.is_some_and(|it| it.flow == Flow::Next));
        let writes = |at: &ElfAddress| self.overwrites(*at..code.start, recipe, is_input);
        function.is_kernel
            && is_straight
            && before.len() <= MOST_LOOKED_AT
            && (before.iter().map(|(at, _)| *at).rfind(writes))
                .and_then(|at| info.line_at(at))
                .is_some_and(|it| it.file == declared.file && it.line > declared.line)
    }

    /// Whether the first instruction of `code` writes a `wanted` register that the recipe reads.
    fn overwrites(&self, code: Code, recipe: &Recipe, wanted: impl Fn(Register) -> bool) -> bool {
        let Recipe::Computed { expression, .. } = recipe else {
            return false;
        };
        let effect = || Effect::of(self.target()?.family, 64, self.code(code)?);
        let mut written = effect().into_iter().flat_map(|effect| effect.vectors());
        written.any(|it| {
            wanted(it.register()) && expression.registers().any(|read| read == it.register())
        })
    }
}
