//! Reads `.debug_frame`. gimli cannot: AMD's has an augmentation and instructions of its own.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use gimli::{DwCfa, EndianSlice, LittleEndian, Reader};
use wavestub_arch::Register;

use crate::symbols::{CodeObject, ElfAddress};

type Input<'a> = EndianSlice<'a, LittleEndian>;

const CIE_ID: u32 = u32::MAX;
const DW_CFA_LLVM_DEF_ASPACE_CFA: DwCfa = DwCfa(0x30);
const DW_CFA_LLVM_DEF_ASPACE_CFA_SF: DwCfa = DwCfa(0x31);
/// The two high bits of an instruction that has its operand in the low six.
const PRIMARY: u8 = 0xc0;
/// The most bytes of instructions in one entry.
const MOST_BYTES: usize = 1 << 16;
/// The most rows that `DW_CFA_remember_state` stacks.
const MOST_REMEMBERED: usize = 16;

/// How to find the frame's canonical address, which is in the wave's private memory.
#[derive(Clone, Debug)]
pub enum FrameAddress {
    Register(Register, i64),
    Expression(Bytes),
}

/// Where a register's value on entry is.
#[derive(Clone, Debug)]
pub enum Rule {
    Undefined,
    /// This many bytes of the wave's private memory from the frame's address.
    Offset(i64),
    Register(Register),
    Expression(Bytes),
}

/// The rules at one instruction. A register without one is unchanged.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub address: Option<FrameAddress>,
    pub rules: BTreeMap<Register, Rule>,
}

#[derive(Clone, Debug)]
struct Common {
    code_factor: u64,
    data_factor: i64,
    instructions: Bytes,
}

#[derive(Debug)]
struct Description {
    code: Range<ElfAddress>,
    common: Common,
    instructions: Bytes,
}

/// The functions that an object describes, by address.
#[derive(Debug, Default)]
pub struct Table(Vec<Description>);

impl Table {
    /// Reads the entries up to the first bad one.
    pub fn read(object: &CodeObject) -> Self {
        Self::parse(&object.section_data(".debug_frame").unwrap_or_default())
    }

    /// The same, from the section's contents.
    pub fn parse(section: &Bytes) -> Self {
        let mut descriptions = Vec::new();
        let mut rest = Input::new(section, LittleEndian);
        while let Some(entry) = entry(&mut rest) {
            descriptions.extend(description(section, entry));
        }
        descriptions.sort_by_key(|description| description.code.start);
        Self(descriptions)
    }

    /// The rules at `address`, if they say where the return address is. They hold in no epilogue.
    pub fn row(&self, address: ElfAddress) -> Option<Row> {
        let after = self.0.partition_point(|each| each.code.start <= address);
        let description = self.0[..after]
            .last()
            .filter(|each| each.code.contains(&address))?;
        let mut program = Program {
            common: &description.common,
            distance: address.0 - description.code.start.0,
            row: Row::default(),
            initial: Row::default(),
            remembered: Vec::new(),
            addresses: 0,
        };
        program.run(&description.common.instructions)?;
        program.initial = program.row.clone();
        program.run(&description.instructions)?;
        Some(program.row).filter(|row| row.rules.contains_key(&Register::Pc))
    }
}

fn entry<'a>(rest: &mut Input<'a>) -> Option<Input<'a>> {
    let length = rest.read_u32().ok()?;
    rest.split(length as usize).ok()
}

fn description(section: &Bytes, mut input: Input<'_>) -> Option<Description> {
    let offset = input.read_u32().ok().filter(|&id| id != CIE_ID)?;
    let common = entry(&mut Input::new(
        section.get(offset as usize..)?,
        LittleEndian,
    ))?;
    let (start, size) = (input.read_u64().ok()?, input.read_u64().ok()?);
    (input.len().max(common.len()) <= MOST_BYTES).then_some(())?;
    Some(Description {
        code: ElfAddress(start)..ElfAddress(start.checked_add(size)?),
        common: common_part(section, common).ok()??,
        instructions: section.slice_ref(input.slice()),
    })
}

fn common_part(section: &Bytes, mut input: Input<'_>) -> gimli::Result<Option<Common>> {
    let (id, version) = (input.read_u32()?, input.read_u8()?);
    let augmentation = input.read_null_terminated_slice()?;
    // AMD's augmentations, such as `[llvm:v0.0]`, add no fields.
    if id != CIE_ID || !(augmentation.is_empty() || augmentation.starts_with(b"[")) {
        return Ok(None);
    }
    if version >= 4 {
        // The sizes of an address and of a segment.
        input.skip(2)?;
    }
    let (code_factor, data_factor) = (input.read_uleb128()?, input.read_sleb128()?);
    input.skip_leb128()?;
    Ok(Some(Common {
        code_factor,
        data_factor,
        instructions: section.slice_ref(input.slice()),
    }))
}

struct Program<'a> {
    common: &'a Common,
    /// How many bytes of code lie between the row and the instruction asked about.
    distance: u64,
    row: Row,
    initial: Row,
    remembered: Vec<Row>,
    /// How often the frame's address has been defined.
    addresses: usize,
}

impl Program<'_> {
    fn run(&mut self, instructions: &Bytes) -> Option<()> {
        let mut input = Input::new(instructions, LittleEndian);
        while let Ok(byte) = input.read_u8() {
            let (instruction, operand) = match byte & PRIMARY {
                0 => (DwCfa(byte), None),
                primary => (DwCfa(primary), Some(u64::from(byte & !PRIMARY))),
            };
            let advance = match instruction {
                gimli::DW_CFA_advance_loc => operand?,
                gimli::DW_CFA_advance_loc1 => input.read_u8().ok()?.into(),
                gimli::DW_CFA_advance_loc2 => input.read_u16().ok()?.into(),
                gimli::DW_CFA_advance_loc4 => input.read_u32().ok()?.into(),
                _ => {
                    let mut operands = Operands {
                        input: &mut input,
                        whole: instructions,
                        first: operand,
                    };
                    self.change(instruction, &mut operands)?;
                    continue;
                }
            };
            match self
                .distance
                .checked_sub(advance.saturating_mul(self.common.code_factor))
            {
                Some(distance) => self.distance = distance,
                None => break,
            }
        }
        Some(())
    }

    fn change(&mut self, instruction: DwCfa, operands: &mut Operands<'_, '_>) -> Option<()> {
        let factor = self.common.data_factor;
        let (register, rule) = match instruction {
            gimli::DW_CFA_undefined => (operands.register()?, Some(Rule::Undefined)),
            gimli::DW_CFA_same_value => (operands.register()?, None),
            gimli::DW_CFA_offset | gimli::DW_CFA_offset_extended => {
                let register = operands.register()?;
                (
                    register,
                    Some(Rule::Offset(operands.unsigned()?.checked_mul(factor)?)),
                )
            }
            gimli::DW_CFA_offset_extended_sf => {
                let register = operands.register()?;
                (
                    register,
                    Some(Rule::Offset(operands.signed()?.checked_mul(factor)?)),
                )
            }
            gimli::DW_CFA_register => (
                operands.register()?,
                Some(Rule::Register(operands.register()?)),
            ),
            gimli::DW_CFA_expression => (
                operands.register()?,
                Some(Rule::Expression(operands.block()?)),
            ),
            gimli::DW_CFA_restore | gimli::DW_CFA_restore_extended => {
                let register = operands.register()?;
                (register, self.initial.rules.get(&register).cloned())
            }
            gimli::DW_CFA_nop => return Some(()),
            gimli::DW_CFA_remember_state => {
                self.remembered.push(self.row.clone());
                return (self.remembered.len() <= MOST_REMEMBERED).then_some(());
            }
            gimli::DW_CFA_restore_state => return self.remembered.pop().map(|row| self.row = row),
            _ => return self.change_address(instruction, operands),
        };
        match rule {
            Some(rule) => self.row.rules.insert(register, rule),
            None => self.row.rules.remove(&register),
        };
        Some(())
    }

    fn change_address(
        &mut self,
        instruction: DwCfa,
        operands: &mut Operands<'_, '_>,
    ) -> Option<()> {
        let factor = self.common.data_factor;
        let old = match self.row.address {
            Some(FrameAddress::Register(register, offset)) => Some((register, offset)),
            _ => None,
        };
        let (register, offset) = match instruction {
            gimli::DW_CFA_def_cfa | DW_CFA_LLVM_DEF_ASPACE_CFA => {
                (operands.register()?, operands.unsigned()?)
            }
            gimli::DW_CFA_def_cfa_sf | DW_CFA_LLVM_DEF_ASPACE_CFA_SF => (
                operands.register()?,
                operands.signed()?.checked_mul(factor)?,
            ),
            gimli::DW_CFA_def_cfa_register => (operands.register()?, old?.1),
            gimli::DW_CFA_def_cfa_offset => (old?.0, operands.unsigned()?),
            gimli::DW_CFA_def_cfa_offset_sf => (old?.0, operands.signed()?.checked_mul(factor)?),
            gimli::DW_CFA_def_cfa_expression => {
                self.set_address(FrameAddress::Expression(operands.block()?));
                return Some(());
            }
            _ => return None,
        };
        if matches!(
            instruction,
            DW_CFA_LLVM_DEF_ASPACE_CFA | DW_CFA_LLVM_DEF_ASPACE_CFA_SF
        ) {
            // The address space, which is always the wave's private one.
            operands.unsigned()?;
        }
        self.set_address(FrameAddress::Register(register, offset));
        Some(())
    }

    /// AMD's compiler defines the address on entry, in the prologue and in each epilogue. It does
    /// not undo the last for the code that it places after a return, so that one is left out.
    fn set_address(&mut self, address: FrameAddress) {
        self.addresses += 1;
        if self.addresses <= 2 {
            self.row.address = Some(address);
        }
    }
}

struct Operands<'a, 'b> {
    input: &'a mut Input<'b>,
    whole: &'b Bytes,
    /// The operand in the instruction's own byte.
    first: Option<u64>,
}

impl Operands<'_, '_> {
    fn unsigned(&mut self) -> Option<i64> {
        (self.first.take().or_else(|| self.input.read_uleb128().ok()))?
            .try_into()
            .ok()
    }

    fn signed(&mut self) -> Option<i64> {
        self.input.read_sleb128().ok()
    }

    fn register(&mut self) -> Option<Register> {
        Register::from_dwarf(self.unsigned()?.try_into().ok()?)
    }

    fn block(&mut self) -> Option<Bytes> {
        let length = self.unsigned()?;
        Some(
            self.whole
                .slice_ref(self.input.split(length as usize).ok()?.slice()),
        )
    }
}
