//! The class of each opcode of each family, read from the tables that `measure.rs` writes.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::Arithmetic;
use super::layout::TABLED;
use crate::family::Family;
use crate::instruction::Encoding;

const TEXT: &str = concat!(
    include_str!("opcodes.txt"),
    include_str!("opcodes-llvm-23.txt")
);

/// What an opcode writes. Counts are in 32-bit registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Nothing,
    Scalar(u8),
    Vector(u8),
    /// AccVGPRs.
    Acc(u8),
    /// VGPRs or AccVGPRs, as a matrix instruction's flag says.
    Matrix(u8),
    /// A 16-bit result, whose destination field has a bit for the half.
    Half,
    /// A vector result and a lane mask.
    Carry(u8),
    /// A lane mask.
    Compare,
    /// EXEC, and on gfx9 a lane mask too.
    CompareExec,
    /// Both operands, and whether they are 16-bit halves.
    SwapVectors(bool),
    Atomic(u8),
    Load(u8),
    Store(u8),
    Alu(Arithmetic, u8),
    SaveExec(Arithmetic, u8),
    /// A scalar result and EXEC, computed in some other way.
    WriteExec(u8),
    Copy,
    CopyToAcc,
    CopyFromAcc,
    CopyAcc,
    ReadLane,
    WriteLane,
}

impl Class {
    /// The class of the opcodes that the table leaves out.
    pub fn usual(encoding: Encoding) -> Self {
        match encoding {
            Encoding::Sop1 | Encoding::Sop2 | Encoding::Sopk | Encoding::Smem => Self::Scalar(1),
            Encoding::Vopc => Self::Compare,
            _ => Self::Vector(1),
        }
    }

    /// The class with this name in the table, such as `vector.2`.
    pub fn from_name(name: &str) -> Option<Self> {
        let (name, count) = name.split_once('.').unwrap_or((name, "1"));
        let count = count.parse().ok()?;
        Some(match name {
            "nothing" => Self::Nothing,
            "scalar" => Self::Scalar(count),
            "vector" => Self::Vector(count),
            "acc" => Self::Acc(count),
            "matrix" => Self::Matrix(count),
            "half" => Self::Half,
            "carry" => Self::Carry(count),
            "compare" => Self::Compare,
            "compare-exec" => Self::CompareExec,
            "swap" => Self::SwapVectors(false),
            "swap-halves" => Self::SwapVectors(true),
            "atomic" => Self::Atomic(count),
            "load" => Self::Load(count),
            "store" => Self::Store(count),
            "write-exec" => Self::WriteExec(count),
            "copy" => Self::Copy,
            "copy-to-acc" => Self::CopyToAcc,
            "copy-from-acc" => Self::CopyFromAcc,
            "copy-acc" => Self::CopyAcc,
            "read-lane" => Self::ReadLane,
            "write-lane" => Self::WriteLane,
            _ => match name.strip_suffix("-saveexec") {
                Some(name) => Self::SaveExec(arithmetic(name)?, count),
                None => Self::Alu(arithmetic(name)?, count),
            },
        })
    }

    pub fn of(family: &Family, encoding: Encoding, opcode: u32) -> Self {
        static TABLE: OnceLock<Table> = OnceLock::new();
        let table = TABLE.get_or_init(|| parse(TEXT).unwrap_or_default());
        let format = TABLED.iter().position(|(tabled, _)| *tabled == encoding);
        format
            .and_then(|format| *table.get(&(family.name, format))?.get(opcode as usize)?)
            .unwrap_or(Self::usual(encoding))
    }
}

fn arithmetic(name: &str) -> Option<Arithmetic> {
    Some(match name {
        "move" => Arithmetic::Move,
        "not" => Arithmetic::Not,
        "add" => Arithmetic::Add,
        "subtract" => Arithmetic::Subtract,
        "and" => Arithmetic::And,
        "or" => Arithmetic::Or,
        "xor" => Arithmetic::Xor,
        "and-not" => Arithmetic::AndNot,
        "or-not" => Arithmetic::OrNot,
        _ => return None,
    })
}

/// The class of each opcode, by family name and place in [`TABLED`].
type Table = HashMap<(&'static str, usize), Vec<Option<Class>>>;

fn parse(text: &'static str) -> Option<Table> {
    let mut table = Table::new();
    let mut families = "";
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let Some(row) = line.strip_prefix("  ") else {
            families = line;
            continue;
        };
        let mut columns = row.split(' ');
        let (format, class) = (columns.next()?, Class::from_name(columns.next()?)?);
        let format = TABLED.iter().position(|(_, name)| *name == format)?;
        for name in families.split(' ') {
            let classes = table.entry((name, format)).or_default();
            for run in columns.clone() {
                let (first, last) = run.split_once('-').unwrap_or((run, run));
                let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
                classes.resize(classes.len().max(last + 1), None);
                classes.get_mut(first..=last)?.fill(Some(class));
            }
        }
    }
    Some(table)
}
