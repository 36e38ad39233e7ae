//! A decoded instruction, and which unit runs it.

use std::cell::OnceCell;

use crate::Target;
use crate::encoded::{Encoded, MAX_WORDS, Refusal};
use crate::footprint::Footprint;
use crate::memory::{self, ScalarAccess, VectorAccess};
use crate::opcodes::Encoding;
use crate::operand::Banks;
use crate::scalar::{self, Control, Salu};
use crate::vector::{self, CrossLane, Matrix, Valu};

/// What an instruction does.
#[repr(u8)] // A tag of its own makes the dispatch one jump.
pub(crate) enum Action {
    /// Nothing that the interpreter models: waits, hints and cache control.
    Nothing,
    Scalar(Salu),
    Control(Control),
    Vector(Valu),
    /// Two operations that both read before either writes.
    Pair(Box<[Valu; 2]>),
    CrossLane(CrossLane),
    Matrix(Matrix),
    ScalarMemory(ScalarAccess),
    VectorMemory(VectorAccess),
    Refused(Refusal),
}

/// An instruction, ready to run.
pub(crate) struct Instruction {
    pub action: Action,
    pub mnemonic: &'static str,
    pub words: [u32; MAX_WORDS],
    /// How many of the words belong to it.
    pub length: usize,
    /// The banks that its register numbers were taken in.
    pub banks: Banks,
    /// Worked out when an observer first asks.
    pub footprint: OnceCell<Box<Footprint>>,
}

impl Instruction {
    pub fn decode(target: Target, words: [u32; MAX_WORDS], banks: Banks) -> Self {
        match Encoded::parse(target.family, words, banks) {
            Ok(encoded) => {
                let action = action(&encoded).unwrap_or_else(Action::Refused);
                Self {
                    action,
                    mnemonic: encoded.mnemonic,
                    words,
                    length: encoded.length,
                    banks,
                    footprint: OnceCell::new(),
                }
            }
            Err(refusal) => Self {
                action: Action::Refused(refusal),
                mnemonic: "",
                words,
                length: 1,
                banks,
                footprint: OnceCell::new(),
            },
        }
    }
}

fn action(encoded: &Encoded) -> Result<Action, Refusal> {
    use Encoding::*;
    match encoded.encoding {
        Sop1 | Sop2 | Sopc | Sopk | Sopp => scalar::decode(encoded),
        Vop1 | Vop2 | Vopc | Vop3 | Vop3p | Vopd | Vopd3 | Vopd3Y => vector::decode(encoded),
        Smem | Ds | Flat | Global | Scratch | Mubuf => memory::decode(encoded),
    }
}

/// What the decoder makes of an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// LLVM's mnemonic, without a suffix for the encoding.
    pub mnemonic: &'static str,
    /// The length in bytes.
    pub size: usize,
    /// Whether the interpreter can run it.
    pub modelled: bool,
}

impl Target {
    /// Decodes the instruction that `code` starts with. Gives nothing for an illegal
    /// opcode, or for an encoding that only graphics uses.
    pub fn identify(self, code: &[u32]) -> Option<Identity> {
        let words = std::array::from_fn(|index| code.get(index).copied().unwrap_or(0));
        let Instruction {
            action,
            mnemonic,
            length,
            ..
        } = Instruction::decode(self, words, Banks::default());
        let modelled = !matches!(action, Action::Refused(Refusal::NotModelled(_)));
        (!mnemonic.is_empty()).then_some(Identity {
            mnemonic,
            size: 4 * length,
            modelled,
        })
    }
}
