//! Decodes DWARF expressions, with AMD's extensions in their old and new encodings.

use gimli::{DwOp, EndianSlice, LittleEndian, Reader};
use wavestub_arch::Register;

use super::ExpressionError;
use crate::symbols::ElfAddress;
use crate::symbols::dwarf::{BaseType, Unit};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The most bytes in one expression.
const MOST_BYTES: usize = 1 << 16;
/// Introduces a ULEB128 that names an extension.
const DW_OP_LLVM_USER: u8 = 0xe9;

/// An operation with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Nop,
    Constant(u64),
    Address(ElfAddress),
    Register(Register),
    RegisterValue(Register, i64),
    FrameOffset(i64),
    CallFrameCfa,
    Pick(u8),
    Drop,
    Swap,
    Rotate,
    /// Reads this many bytes; none for `DW_OP_deref` itself.
    Deref(Option<u8>),
    /// Reads this many bytes in the address space beneath the top of the stack.
    Xderef(u8),
    Unary(DwOp),
    Binary(DwOp),
    Add(u64),
    /// Goes to the operation with this index; if `conditional`, only when the top is not zero.
    Jump {
        target: usize,
        conditional: bool,
    },
    /// To a base type, or to the generic type.
    Convert(Option<BaseType>),
    /// The value lies at these offsets in the expression.
    ImplicitValue {
        start: usize,
        end: usize,
    },
    StackValue,
    Piece {
        bits: u64,
        offset: u64,
    },
    Extension(Extension),
}

/// One of the `DW_OP_LLVM` operations of AMD's extensions for heterogeneous debugging.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    FormAspaceAddress,
    PushLane,
    Offset,
    OffsetUconst(u64),
    BitOffset,
    CallFrameEntryReg(Register),
    Undefined,
    AspaceBregx(Register, i64),
    PieceEnd,
    Extend { bits: u64, count: u64 },
    SelectBitPiece { bits: u64, count: u64 },
}

/// Decodes a whole expression of `unit`, or of none for call-frame information.
pub fn decode(code: &[u8], unit: Option<&Unit>) -> Result<Vec<Op>, ExpressionError> {
    if code.len() > MOST_BYTES {
        return Err(ExpressionError::TooLong(MOST_BYTES));
    }
    let mut bytes = Bytes::new(code, LittleEndian);
    let (mut ops, mut starts) = (Vec::new(), Vec::new());
    while !bytes.is_empty() {
        starts.push(code.len() - bytes.len());
        ops.push(operation(&mut bytes, code.len(), unit)?);
    }
    starts.push(code.len());
    for op in &mut ops {
        if let Op::Jump { target, .. } = op {
            *target = (starts.binary_search(target)).map_err(|_| ExpressionError::Jump(*target))?;
        }
    }
    Ok(ops)
}

/// Decodes the next operation. A jump's target is left as a byte offset.
fn operation(
    bytes: &mut Bytes<'_>,
    length: usize,
    unit: Option<&Unit>,
) -> Result<Op, ExpressionError> {
    let code = bytes.read_u8()?;
    let from = |first: DwOp| u64::from(code - first.0);
    let op = DwOp(code);
    Ok(match op {
        _ if (gimli::DW_OP_lit0.0..=gimli::DW_OP_lit31.0).contains(&code) => {
            Op::Constant(from(gimli::DW_OP_lit0))
        }
        _ if (gimli::DW_OP_reg0.0..=gimli::DW_OP_reg31.0).contains(&code) => {
            Op::Register(register(from(gimli::DW_OP_reg0))?)
        }
        _ if (gimli::DW_OP_breg0.0..=gimli::DW_OP_breg31.0).contains(&code) => {
            Op::RegisterValue(register(from(gimli::DW_OP_breg0))?, bytes.read_sleb128()?)
        }
        gimli::DW_OP_nop => Op::Nop,
        gimli::DW_OP_const1u => Op::Constant(bytes.read_u8()?.into()),
        gimli::DW_OP_const2u => Op::Constant(bytes.read_u16()?.into()),
        gimli::DW_OP_const4u => Op::Constant(bytes.read_u32()?.into()),
        gimli::DW_OP_const8u | gimli::DW_OP_const8s => Op::Constant(bytes.read_u64()?),
        gimli::DW_OP_const1s => Op::Constant(bytes.read_i8()? as u64),
        gimli::DW_OP_const2s => Op::Constant(bytes.read_i16()? as u64),
        gimli::DW_OP_const4s => Op::Constant(bytes.read_i32()? as u64),
        gimli::DW_OP_constu => Op::Constant(bytes.read_uleb128()?),
        gimli::DW_OP_consts => Op::Constant(bytes.read_sleb128()? as u64),
        gimli::DW_OP_addr => Op::Address(ElfAddress(bytes.read_u64()?)),
        gimli::DW_OP_addrx | gimli::DW_OP_GNU_addr_index => {
            let index = bytes.read_uleb128()?;
            let address = unit
                .and_then(|unit| unit.address(index))
                .ok_or(ExpressionError::AddressIndex(index))?;
            Op::Address(ElfAddress(address))
        }
        gimli::DW_OP_regx => Op::Register(register(bytes.read_uleb128()?)?),
        gimli::DW_OP_bregx => {
            Op::RegisterValue(register(bytes.read_uleb128()?)?, bytes.read_sleb128()?)
        }
        gimli::DW_OP_fbreg => Op::FrameOffset(bytes.read_sleb128()?),
        gimli::DW_OP_call_frame_cfa => Op::CallFrameCfa,
        gimli::DW_OP_dup => Op::Pick(0),
        gimli::DW_OP_over => Op::Pick(1),
        gimli::DW_OP_pick => Op::Pick(bytes.read_u8()?),
        gimli::DW_OP_drop => Op::Drop,
        gimli::DW_OP_swap => Op::Swap,
        gimli::DW_OP_rot => Op::Rotate,
        gimli::DW_OP_deref => Op::Deref(None),
        gimli::DW_OP_deref_size => Op::Deref(Some(bytes.read_u8()?)),
        gimli::DW_OP_xderef => Op::Xderef(8),
        gimli::DW_OP_xderef_size => Op::Xderef(bytes.read_u8()?),
        gimli::DW_OP_abs | gimli::DW_OP_neg | gimli::DW_OP_not => Op::Unary(op),
        gimli::DW_OP_and
        | gimli::DW_OP_or
        | gimli::DW_OP_xor
        | gimli::DW_OP_plus
        | gimli::DW_OP_minus
        | gimli::DW_OP_mul
        | gimli::DW_OP_div
        | gimli::DW_OP_mod
        | gimli::DW_OP_shl
        | gimli::DW_OP_shr
        | gimli::DW_OP_shra
        | gimli::DW_OP_eq
        | gimli::DW_OP_ne
        | gimli::DW_OP_lt
        | gimli::DW_OP_le
        | gimli::DW_OP_gt
        | gimli::DW_OP_ge => Op::Binary(op),
        gimli::DW_OP_plus_uconst => Op::Add(bytes.read_uleb128()?),
        gimli::DW_OP_skip | gimli::DW_OP_bra => {
            let distance = bytes.read_i16()?;
            Op::Jump {
                target: (length - bytes.len()).wrapping_add_signed(distance.into()),
                conditional: op == gimli::DW_OP_bra,
            }
        }
        gimli::DW_OP_convert | gimli::DW_OP_GNU_convert => match bytes.read_uleb128()? {
            0 => Op::Convert(None),
            at => Op::Convert(Some(
                (unit.and_then(|unit| unit.base_type(at))).ok_or(ExpressionError::BaseType(at))?,
            )),
        },
        gimli::DW_OP_implicit_value => {
            let size = bytes.read_uleb128()?;
            let start = length - bytes.len();
            bytes.skip(size as usize)?;
            Op::ImplicitValue {
                start,
                end: length - bytes.len(),
            }
        }
        gimli::DW_OP_stack_value => Op::StackValue,
        gimli::DW_OP_piece => Op::Piece {
            bits: bytes.read_uleb128()?.saturating_mul(8),
            offset: 0,
        },
        gimli::DW_OP_bit_piece => Op::Piece {
            bits: bytes.read_uleb128()?,
            offset: bytes.read_uleb128()?,
        },
        DwOp(DW_OP_LLVM_USER) => extension(bytes.read_uleb128()?, bytes)?,
        // Older compilers gave each extension a byte of its own, in the same order.
        DwOp(0xe1..=0xe8) => extension(2 + from(DwOp(0xe1)), bytes)?,
        DwOp(0xea..=0xec) => extension(10 + from(DwOp(0xea)), bytes)?,
        _ => return Err(ExpressionError::Unsupported(op)),
    })
}

fn extension(code: u64, bytes: &mut Bytes<'_>) -> Result<Op, ExpressionError> {
    Ok(Op::Extension(match code {
        1 => return Ok(Op::Nop),
        2 => Extension::FormAspaceAddress,
        3 => Extension::PushLane,
        4 => Extension::Offset,
        5 => Extension::OffsetUconst(bytes.read_uleb128()?),
        6 => Extension::BitOffset,
        7 => Extension::CallFrameEntryReg(register(bytes.read_uleb128()?)?),
        8 => Extension::Undefined,
        9 => Extension::AspaceBregx(register(bytes.read_uleb128()?)?, bytes.read_sleb128()?),
        10 => Extension::PieceEnd,
        11 => Extension::Extend {
            bits: bytes.read_uleb128()?,
            count: bytes.read_uleb128()?,
        },
        12 => Extension::SelectBitPiece {
            bits: bytes.read_uleb128()?,
            count: bytes.read_uleb128()?,
        },
        _ => return Err(ExpressionError::UnknownExtension(code)),
    }))
}

fn register(number: u64) -> Result<Register, ExpressionError> {
    let register = u32::try_from(number).ok().and_then(Register::from_dwarf);
    register.ok_or(ExpressionError::Register(number))
}
