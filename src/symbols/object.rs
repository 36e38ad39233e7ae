//! One amdgcn ELF: its sections, symbols and kernels. DWARF is read when first asked for.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{
    CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol,
    SectionKind, SymbolKind, elf,
};
use wavestub_arch::Target;
use wavestub_arch::instruction::{self, Encoding, Flow, Instruction};

use super::dwarf::{DebugInfo, Mends, Reader};
use super::error::Limit;
use super::host::HostTypes;
use super::metadata::{self, Kernel};
use super::{ElfAddress, ObjectError, demangled};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

const SECTION: Limit = Limit {
    what: "the decompressed size of a section",
    most: 1 << 30,
};
const SECTIONS: Limit = Limit {
    what: "the number of loaded sections",
    most: 4096,
};
/// An object with more bytes of code and inflated DWARF than this is never studied as a whole.
const LARGE: u64 = 32 << 20;
const NT_AMDGPU_METADATA: u32 = 32;
/// Program counters have 48 bits.
const ADDRESS_END: u64 = 1 << 48;
/// Where a kernel's descriptor says how many words of arguments are preloaded, in its low 7 bits.
const PRELOAD_OFFSET: u64 = 58;
/// Firmware that preloads them skips this much code, which would load them.
const PRELOAD_SKIP: u64 = 256;

/// A section that is loaded with the object.
#[derive(Clone, Debug)]
pub struct Section {
    pub range: Range<ElfAddress>,
    /// The instructions, if it holds any.
    pub code: Option<Bytes>,
}

/// A function or a variable in the symbol table.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// As the linker sees it: mangled.
    pub name: String,
    pub range: Range<ElfAddress>,
    /// Whether it is a function that a dispatch enters, and no caller.
    pub is_kernel: bool,
    /// The first instruction that every wave runs: later than the start in a kernel whose
    /// arguments the firmware may preload.
    pub entry: ElfAddress,
}

impl Symbol {
    /// The [`demangled`] name.
    pub fn display_name(&self) -> String {
        demangled(&self.name)
    }
}

/// A parsed code object, at no particular address.
#[derive(Debug)]
pub struct CodeObject {
    name: String,
    bytes: Bytes,
    /// The file that has its symbols and DWARF, which is mostly the same.
    debug_file: Bytes,
    target: Option<&'static Target>,
    extent: Range<ElfAddress>,
    is_large: bool,
    /// These three are sorted by address.
    sections: Vec<Section>,
    functions: Vec<Symbol>,
    variables: Vec<Symbol>,
    kernels: OnceCell<HashMap<String, Kernel>>,
    debug_info: OnceCell<Option<DebugInfo>>,
    pub(super) host_types: Rc<HostTypes>,
    pub(super) variable_cache: super::variable::Cache,
    pub(super) lds_cache: super::lds::Cache,
    pub(super) unwind_cache: super::unwind::Cache,
}

impl CodeObject {
    /// Parses an ELF's headers and symbols. `name` stands for it in messages.
    pub fn parse(name: impl Into<String>, bytes: Bytes) -> Result<Self, ObjectError> {
        Self::parse_for(elf::EM_AMDGPU, name.into(), bytes.clone(), bytes)
    }

    /// Parses a host program or library, whose symbols, lines and types read the same way.
    pub fn parse_host(
        name: impl Into<String>,
        bytes: Bytes,
        debug_file: Option<Bytes>,
    ) -> Result<Self, ObjectError> {
        let debug_file = debug_file.unwrap_or_else(|| bytes.clone());
        Self::parse_for(elf::EM_X86_64, name.into(), bytes, debug_file)
    }

    fn parse_for(
        machine: elf::Machine,
        name: String,
        bytes: Bytes,
        debug_file: Bytes,
    ) -> Result<Self, ObjectError> {
        let elf = Elf::parse(&bytes[..])?;
        let header = elf.elf_header();
        if header.e_machine(LittleEndian) != machine {
            return Err(ObjectError::Machine(header.e_machine(LittleEndian).0));
        }
        let sections = sections(&elf, &bytes)?;
        let mut spans: Vec<_> = sections
            .iter()
            .map(|section| section.range.clone())
            .collect();
        for segment in elf.segments() {
            spans.push(span("a segment", segment.address(), segment.size())?);
        }
        let start = spans
            .iter()
            .map(|span| span.start)
            .min()
            .unwrap_or_default();
        let end = spans.iter().map(|span| span.end).max().unwrap_or_default();
        let debug_elf = Elf::parse(&debug_file[..])?;
        let has_symbols = debug_elf.symbols().next().is_some();
        let (functions, variables) =
            symbols(if has_symbols { &debug_elf } else { &elf }, &sections)?;
        Ok(Self {
            name,
            target: Target::from_elf_flags(header.e_flags(LittleEndian).0),
            extent: start..end,
            is_large: weight(&debug_elf) > LARGE,
            sections,
            functions,
            variables,
            kernels: OnceCell::new(),
            debug_info: OnceCell::new(),
            host_types: Rc::default(),
            variable_cache: Default::default(),
            lds_cache: Default::default(),
            unwind_cache: Default::default(),
            bytes,
            debug_file,
        })
    }

    /// What messages call the object.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The whole ELF.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The target that it was built for, if that is a known one.
    pub fn target(&self) -> Option<&'static Target> {
        self.target
    }

    /// From the first loaded byte to the last.
    pub fn extent(&self) -> Range<ElfAddress> {
        self.extent.clone()
    }

    /// Whether it would take seconds and gigabytes to read all its DWARF, or to show a client all
    /// its code.
    pub fn is_large(&self) -> bool {
        self.is_large
    }

    /// The loaded sections, by address.
    pub fn sections(&self) -> &[Section] {
        &self.sections
    }

    /// The functions, by address; no two overlap.
    pub fn functions(&self) -> &[Symbol] {
        &self.functions
    }

    /// The variables in global memory, by address.
    pub fn variables(&self) -> &[Symbol] {
        &self.variables
    }

    /// The function whose code holds `address`.
    pub fn function_at(&self, address: ElfAddress) -> Option<&Symbol> {
        let after = (self.functions).partition_point(|function| function.range.start <= address);
        self.functions[..after]
            .last()
            .filter(|function| function.range.contains(&address))
    }

    /// The instructions in `range`, as the compiler wrote them: with no breakpoints.
    pub fn code(&self, range: Range<ElfAddress>) -> Option<&[u8]> {
        code_in(&self.sections, range)
    }

    /// A section's contents, decompressed; empty if there is no such section.
    pub fn section_data(&self, name: &str) -> Result<Bytes, ObjectError> {
        section_data(&self.debug_file, name)
    }

    /// What the metadata note says of a kernel.
    pub fn kernel(&self, function: &Symbol) -> Option<&Kernel> {
        let kernels = self.kernels.get_or_init(|| {
            self.read_kernels().unwrap_or_else(|| {
                log::warn!("{}: cannot read the kernels' metadata note", self.name);
                HashMap::new()
            })
        });
        kernels.get(&function.name)
    }

    fn read_kernels(&self) -> Option<HashMap<String, Kernel>> {
        let elf = Elf::parse(&self.bytes[..]).ok()?;
        let mut kernels = HashMap::new();
        for segment in elf.elf_program_headers() {
            let Some(mut notes) = segment.notes(LittleEndian, &self.bytes[..]).ok()? else {
                continue;
            };
            while let Some(note) = notes.next().ok()? {
                if note.name() == b"AMDGPU" && note.n_type(LittleEndian).0 == NT_AMDGPU_METADATA {
                    kernels.extend(metadata::kernels(note.desc())?);
                }
            }
        }
        Some(kernels)
    }

    /// The object's DWARF. If it is bad, the first call logs why and every call gives none.
    pub fn debug_info(&self) -> Option<&DebugInfo> {
        let read = || {
            let mut code = self
                .sections
                .iter()
                .filter(|section| section.code.is_some());
            let first = code.next()?;
            let range = first.range.start..code.next_back().unwrap_or(first).range.end;
            let section = |name: &str| section_reader(&self.debug_file, name);
            let host = Rc::clone(&self.host_types);
            DebugInfo::read(&self.name, section, range, self.mends())
                .map(|info| info.with_host(Box::new(move |unit| host.with_unit(unit))))
                .inspect_err(|error| log::warn!("{}: no lines or variables: {error}", self.name))
                .ok()
        };
        self.debug_info.get_or_init(read).as_ref()
    }

    fn mends(&self) -> Mends {
        let skipped = self.functions.iter().map(|it| it.range.start..it.entry);
        let (target, sections) = (self.target, self.sections.clone());
        Mends {
            skipped: skipped.filter(|range| !range.is_empty()).collect(),
            only_moves: Box::new(move |range| {
                (target.zip(code_in(&sections, range)))
                    .is_some_and(|(target, code)| only_moves(target, code))
            }),
        }
    }

    /// Each instruction in `range` with its address; none for a word that starts no instruction.
    pub fn instructions(
        &self,
        range: Range<ElfAddress>,
    ) -> impl Iterator<Item = (ElfAddress, Option<Instruction>)> {
        let code = self.code(range.clone()).unwrap_or_default();
        (self.target.into_iter())
            .flat_map(|target| instruction::sweep(target.family, code))
            .map(move |(offset, found)| (ElfAddress(range.start.0 + offset as u64), found))
    }

    /// The addresses at which a wave ends in a kernel.
    pub fn exits(&self, kernel: &Symbol) -> Vec<ElfAddress> {
        let all = self.instructions(kernel.range.clone());
        all.filter_map(|(at, found)| (found?.flow == Flow::End).then_some(at))
            .collect()
    }

    /// Whether the ELF has a section of this name.
    pub fn has_section(&self, name: &str) -> bool {
        Elf::parse(&self.bytes[..]).is_ok_and(|elf| elf.section_by_name(name).is_some())
    }
}

fn section_data(file: &Bytes, name: &str) -> Result<Bytes, ObjectError> {
    let elf = Elf::parse(&file[..])?;
    let Some(section) = elf.section_by_name(name) else {
        return Ok(Bytes::new());
    };
    let data = section.compressed_data()?;
    SECTION.check(data.uncompressed_size as usize)?;
    Ok(match data.decompress()? {
        Cow::Borrowed(data) => file.slice_ref(data),
        Cow::Owned(data) => data.into(),
    })
}

/// A section, to be inflated as it is read. Only zlib's streams can be taken up in the middle.
pub(super) fn section_reader(file: &Bytes, name: &str) -> Result<Reader, ObjectError> {
    let elf = Elf::parse(&file[..])?;
    let data = elf.section_by_name(name).map(|it| it.compressed_data());
    match data.transpose()? {
        Some(data) if data.format == CompressionFormat::Zlib => {
            let size = data.uncompressed_size as usize;
            SECTION.check(size)?;
            Ok(Reader::deflated(file.slice_ref(data.data), size))
        }
        _ => section_data(file, name).map(Reader::plain),
    }
}

/// Whether some code does nothing but make a constant, such as the generic address of an array in LDS.
fn only_moves(target: &Target, code: &[u8]) -> bool {
    let mut all = instruction::sweep(target.family, code).map(|(_, found)| found);
    let is_scalar = |it: Instruction| {
        matches!(
            it.encoding,
            Encoding::Sop1 | Encoding::Sopk | Encoding::Sop2 | Encoding::Sopc
        )
    };
    // The value may go on to a lane of a vector register, to make room.
    let is_move =
        |it: Instruction| it.flow == Flow::Next && (is_scalar(it) || it.encoding == Encoding::Vop3);
    (all.next().flatten()).is_some_and(|first| is_scalar(first) && is_move(first))
        && all.all(|next| next.is_some_and(is_move))
}

/// The bytes of code and of inflated DWARF.
fn weight(elf: &Elf<'_>) -> u64 {
    let counted = elf.sections().filter(|section| {
        let is_dwarf = section.name().is_ok_and(|name| name.starts_with(".debug_"));
        is_dwarf || section.kind() == SectionKind::Text
    });
    let sizes = counted.filter_map(|it| Some(it.compressed_data().ok()?.uncompressed_size));
    sizes.fold(0, u64::saturating_add)
}

fn code_in(sections: &[Section], range: Range<ElfAddress>) -> Option<&[u8]> {
    let section = section_at(sections, range.start)?;
    let offset = |address: ElfAddress| address.0.wrapping_sub(section.range.start.0) as usize;
    (section.code.as_ref()?).get(offset(range.start)..offset(range.end))
}

fn span(what: &'static str, address: u64, size: u64) -> Result<Range<ElfAddress>, ObjectError> {
    match address.checked_add(size) {
        Some(end) if end <= ADDRESS_END => Ok(ElfAddress(address)..ElfAddress(end)),
        _ => Err(ObjectError::Extent { what, address }),
    }
}

fn section_at(sections: &[Section], address: ElfAddress) -> Option<&Section> {
    let after = sections.partition_point(|section| section.range.start <= address);
    sections[..after]
        .last()
        .filter(|section| section.range.contains(&address))
}

fn sections(elf: &Elf<'_>, bytes: &Bytes) -> Result<Vec<Section>, ObjectError> {
    let mut sections = Vec::new();
    let mut code_size = 0;
    for section in elf.sections().filter(|section| section.size() > 0) {
        let code = match section.kind() {
            SectionKind::Text => Some(bytes.slice_ref(section.data()?)),
            SectionKind::Data
            | SectionKind::ReadOnlyData
            | SectionKind::ReadOnlyString
            | SectionKind::UninitializedData => None,
            _ => continue,
        };
        code_size += code.as_ref().map_or(0, Bytes::len);
        sections.push(Section {
            range: span("a section", section.address(), section.size())?,
            code,
        });
        SECTIONS.check(sections.len())?;
    }
    let what = "the size of the code, which the file's size bounds,";
    Limit {
        what,
        most: bytes.len(),
    }
    .check(code_size)?;
    sections.sort_by_key(|section| section.range.start);
    sections.dedup_by(|next, kept| next.range.start < kept.range.end);
    Ok(sections)
}

/// The functions and the variables, from the full symbol table or else the dynamic one.
fn symbols(elf: &Elf<'_>, sections: &[Section]) -> Result<(Vec<Symbol>, Vec<Symbol>), ObjectError> {
    let table = if elf.symbols().next().is_some() {
        elf.symbols()
    } else {
        elf.dynamic_symbols()
    };
    // Names can share their tails, so their total could far exceed the file's size.
    let names = Limit {
        what: "the total length of symbol names",
        most: elf.data().len().saturating_mul(4),
    };
    let mut length = 0;
    let (mut functions, mut variables) = (Vec::new(), Vec::new());
    let mut kernels = HashMap::new();
    for symbol in table.filter(|symbol| symbol.section_index().is_some()) {
        let start = ElfAddress(symbol.address());
        let Some(section) = section_at(sections, start) else {
            continue;
        };
        let name = symbol.name()?;
        length += name.len();
        names.check(length)?;
        let is_function = symbol.kind() == SymbolKind::Text && section.code.is_some();
        // Assembly often gives a function no size: it then runs up to the next one.
        let size = if is_function && symbol.size() == 0 {
            u64::MAX
        } else {
            symbol.size()
        };
        let found = Symbol {
            name: name.to_owned(),
            range: start..ElfAddress(start.0.saturating_add(size)).min(section.range.end),
            is_kernel: false,
            entry: start,
        };
        if let Some(kernel) = name.strip_suffix(".kd") {
            let field = symbol.section_index().and_then(|index| {
                let section = elf.section_by_index(index).ok()?;
                section.data_range(start.0 + PRELOAD_OFFSET, 1).ok()?
            });
            kernels.insert(kernel, field.is_some_and(|field| field[0] & 0x7f != 0));
        } else if is_function {
            functions.push(found);
        } else if symbol.kind() == SymbolKind::Data {
            variables.push(found);
        }
    }
    for function in &mut functions {
        let preloads = kernels.get(function.name.as_str());
        function.is_kernel = preloads.is_some();
        let later = ElfAddress(function.entry.0 + PRELOAD_SKIP);
        if preloads == Some(&true) && function.range.contains(&later) {
            function.entry = later;
        }
    }
    functions.sort_by_key(|function| (function.range.start, !function.is_kernel));
    functions.dedup_by(|next, kept| {
        let alias = next.range.start == kept.range.start;
        if !alias {
            kept.range.end = kept.range.end.min(next.range.start);
        }
        alias
    });
    variables.sort_by_key(|variable| variable.range.start);
    Ok((functions, variables))
}
