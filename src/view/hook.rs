//! The small library, served by the daemon and never loaded, through which a client finds the JIT
//! interface (gdb manual, "JIT Compilation Interface").
//!
//! gdb meets it in the library list. lldb fetches no libraries over `gdb-remote`, so it is given the
//! library in the vDSO's place, and there it also describes the real vDSO's code.

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, SymbolKind, elf};

/// The offset of `__jit_debug_register_code`.
pub const FUNCTION: u64 = 0x100;
/// The offset of `wave_finished`, where a wave that has ended seems to stand.
pub const WAVE_FINISHED: u64 = 0x108;
/// The offset of `__jit_debug_descriptor`.
pub const DESCRIPTOR: u64 = 0x110;
pub const DESCRIPTOR_SIZE: usize = 24;
/// The offset of a stack of zeros, which ends any backtrace.
pub const EMPTY_STACK: u64 = 0x130;
const DATA_END: u64 = 0x150;
/// Each function is `nop; ret`, padded with `int3`.
const CODE: [u8; 16] = *b"\x90\xc3\xcc\xcc\xcc\xcc\xcc\xcc\x90\xc3\xcc\xcc\xcc\xcc\xcc\xcc";

/// The real vDSO's bytes, and how far above the library it lies.
pub struct Vdso<'a> {
    pub bytes: &'a [u8],
    pub distance: u64,
}

struct Section {
    name: &'static str,
    flags: elf::SectionFlags,
    address: u64,
    size: u64,
}

struct Symbol<'a> {
    name: &'a [u8],
    /// An index into the sections.
    section: usize,
    kind: elf::SymbolType,
    address: u64,
    size: u64,
}

/// Builds the library. Each file offset equals its address, as lldb reads it from memory.
pub fn build(vdso: Option<Vdso>) -> Result<Vec<u8>, object::write::Error> {
    let (code, data) = (
        elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        elf::SHF_ALLOC | elf::SHF_WRITE,
    );
    let descriptor_size = DESCRIPTOR_SIZE as u64;
    let mut sections = vec![
        Section {
            name: ".hook",
            flags: code,
            address: FUNCTION,
            size: CODE.len() as u64,
        },
        Section {
            name: ".data",
            flags: data,
            address: DESCRIPTOR,
            size: descriptor_size,
        },
    ];
    let mut symbols = vec![
        Symbol {
            name: b"__jit_debug_register_code",
            section: 0,
            kind: elf::STT_FUNC,
            address: FUNCTION,
            size: 2,
        },
        Symbol {
            name: b"wave_finished",
            section: 0,
            kind: elf::STT_FUNC,
            address: WAVE_FINISHED,
            size: 2,
        },
        Symbol {
            name: b"__jit_debug_descriptor",
            section: 1,
            kind: elf::STT_OBJECT,
            address: DESCRIPTOR,
            size: descriptor_size,
        },
    ];
    let mut segments = vec![(0, DATA_END)];
    if let Some(Vdso { bytes, distance }) = vdso
        && let Ok(file) = object::File::parse(bytes)
    {
        segments.push((distance, bytes.len() as u64));
        let text = sections.len();
        for (name, flags) in [(".text", code), (".eh_frame", elf::SHF_ALLOC)] {
            let (address, size) = file
                .section_by_name(name)
                .map_or((0, 0), |s| (s.address(), s.size()));
            sections.push(Section {
                name,
                flags,
                address: address.wrapping_add(distance),
                size,
            });
        }
        let functions = file
            .dynamic_symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text);
        symbols.extend(functions.map(|symbol| Symbol {
            name: symbol.name_bytes().unwrap_or_default(),
            section: text,
            kind: elf::STT_FUNC,
            address: symbol.address().wrapping_add(distance),
            size: symbol.size(),
        }));
    }
    write(&segments, &sections, &symbols)
}

fn write(
    segments: &[(u64, u64)],
    sections: &[Section],
    symbols: &[Symbol],
) -> Result<Vec<u8>, object::write::Error> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut bytes);
    writer.reserve_file_header();
    writer.reserve_program_headers(segments.len() as u32);
    writer.reserve_until(DATA_END);
    let places: Vec<_> = sections
        .iter()
        .map(|section| {
            (
                writer.add_section_name(section.name.as_bytes()),
                writer.reserve_section_index(),
            )
        })
        .collect();
    let mut names = Vec::new();
    for symbol in symbols {
        writer.reserve_symbol_index(Some(places[symbol.section].1));
        names.push(writer.add_string(symbol.name));
    }
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab()?;
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();

    writer.write_file_header(&FileHeader {
        os_abi: elf::ELFOSABI_LINUX,
        abi_version: 0,
        e_type: elf::ET_DYN,
        e_machine: elf::EM_X86_64,
        e_entry: 0,
        e_flags: Default::default(),
    })?;
    writer.write_align_program_headers();
    for &(address, size) in segments {
        writer.write_program_header(&ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: elf::PF_R | elf::PF_X,
            p_offset: 0,
            p_vaddr: address,
            p_paddr: address,
            p_filesz: size,
            p_memsz: size,
            p_align: 0x1000,
        });
    }
    writer.pad_until(FUNCTION);
    writer.write(&CODE);
    writer.pad_until(DATA_END);
    writer.write_null_symbol();
    for (symbol, name) in symbols.iter().zip(names) {
        writer.write_symbol(&Sym {
            section: Some(places[symbol.section].1.0),
            st_name: writer.string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, symbol.kind),
            st_other: Default::default(),
            st_shndx: Default::default(),
            st_value: symbol.address,
            st_size: symbol.size,
        });
    }
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    for (section, (name, _)) in sections.iter().zip(&places) {
        writer.write_section_header(&SectionHeader {
            sh_name: writer.section_name_offset(Some(*name)),
            sh_type: elf::SHT_PROGBITS,
            sh_flags: section.flags,
            sh_addr: section.address,
            sh_offset: section.address,
            sh_size: section.size,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: 1,
            sh_entsize: 0,
        });
    }
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    Ok(bytes)
}
