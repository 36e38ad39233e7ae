//! The mnemonic of each opcode, from the tables in `opcodes/`.
//!
//! Opcodes move from one generation to the next, so the rest of the crate gives
//! meaning to mnemonics only.

use std::collections::HashMap;
use std::sync::OnceLock;

use crate::{Family, Target};

/// A layout of instruction fields, with an opcode space of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Encoding {
    Sop1,
    Sop2,
    Sopc,
    Sopk,
    Sopp,
    Smem,
    Vop1,
    Vop2,
    Vopc,
    Vop3,
    Vop3p,
    Vopd,
    /// The first half of a pair with three sources each.
    Vopd3,
    /// Its second half.
    Vopd3Y,
    Ds,
    Flat,
    Global,
    Scratch,
    Mubuf,
}

const ENCODING_NAMES: [(&str, Encoding); 19] = [
    ("sop1", Encoding::Sop1),
    ("sop2", Encoding::Sop2),
    ("sopc", Encoding::Sopc),
    ("sopk", Encoding::Sopk),
    ("sopp", Encoding::Sopp),
    ("smem", Encoding::Smem),
    ("vop1", Encoding::Vop1),
    ("vop2", Encoding::Vop2),
    ("vopc", Encoding::Vopc),
    ("vop3", Encoding::Vop3),
    ("vop3p", Encoding::Vop3p),
    ("vopd", Encoding::Vopd),
    ("vopd3", Encoding::Vopd3),
    ("vopd3y", Encoding::Vopd3Y),
    ("ds", Encoding::Ds),
    ("flat", Encoding::Flat),
    ("global", Encoding::Global),
    ("scratch", Encoding::Scratch),
    ("mubuf", Encoding::Mubuf),
];

const S_WAITCNT: u32 = 9;

type Table = HashMap<(Encoding, u32), &'static str>;

/// The mnemonic of an opcode, if the family has it.
pub(crate) fn mnemonic(family: Family, encoding: Encoding, opcode: u32) -> Option<&'static str> {
    const FAMILIES: usize = Family::Gfx125 as usize + 1;
    static TABLES: [OnceLock<Table>; FAMILIES] = [const { OnceLock::new() }; FAMILIES];
    // LLVM gives gfx1250 no s_waitcnt. But the copy kernel of a runtime that takes the chip for
    // gfx1201 has some, and no runtime at hand knows it better.
    if (family, encoding, opcode) == (Family::Gfx125, Encoding::Sopp, S_WAITCNT) {
        return Some("s_waitcnt");
    }
    let table = TABLES[family as usize].get_or_init(|| load(family));
    let short_form = || table.get(&short_form(family, opcode)?);
    let own = table.get(&(encoding, opcode));
    if encoding == Encoding::Vop3 {
        own.or_else(short_form)
    } else {
        own
    }
    .copied()
}

/// The VOPC, VOP2 or VOP1 opcode that a VOP3 opcode would be the long form of.
pub(crate) fn short_form(family: Family, opcode: u32) -> Option<(Encoding, u32)> {
    let vop1 = if family.generation() == 9 {
        0x140
    } else {
        0x180
    };
    match opcode {
        0..0x100 => Some((Encoding::Vopc, opcode)),
        0x100..0x140 => Some((Encoding::Vop2, opcode - 0x100)),
        _ if (vop1..vop1 + 0x80).contains(&opcode) => Some((Encoding::Vop1, opcode - vop1)),
        _ => None,
    }
}

fn load(family: Family) -> Table {
    let text = match family.generation() {
        9 => include_str!("../opcodes/gfx9.txt"),
        10 => include_str!("../opcodes/gfx10.txt"),
        11 => include_str!("../opcodes/gfx11.txt"),
        _ => include_str!("../opcodes/gfx12.txt"),
    };
    let row = |line: &'static str| {
        let mut columns = line.split(' ');
        let name = columns.next()?;
        let (_, encoding) = ENCODING_NAMES
            .into_iter()
            .find(|(known, _)| *known == name)?;
        let (opcode, mnemonic) = (columns.next()?.parse().ok()?, columns.next()?);
        let mut targets = columns.filter_map(Target::named).peekable();
        let applies = targets.peek().is_none() || targets.any(|target| target.family == family);
        applies.then_some(((encoding, opcode), mnemonic))
    };
    text.lines().filter_map(row).collect()
}
