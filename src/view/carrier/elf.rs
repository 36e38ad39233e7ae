//! Writes an image's ELF: shadow text, the data sections' places, symbols and DWARF.

use object::elf;
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};

use super::dwarf::Sections;
use super::{Contents, Dialect, Error, formatter, shadow};

/// A section of the image.
struct Part<'a> {
    name: &'a str,
    header: SectionHeader,
    data: std::borrow::Cow<'a, [u8]>,
}

fn parts<'a>(
    contents: &Contents<'_>,
    debug: &'a Sections,
    formatters: &'a [u8],
) -> Result<Vec<Part<'a>>, Error> {
    let loaded = contents.loaded;
    let mut parts = Vec::new();
    for section in &contents.sections {
        let mut data = vec![0; section.code.as_ref().map_or(0, |code| code.len())];
        shadow::overlay(&loaded.object, section.range.start, &mut data);
        // Clients act on the names of sections, so none comes from the object. Data is marked
        // writable because lldb would otherwise read it from the file.
        let (name, sh_type, sh_flags) = match section.code {
            Some(_) => (".text", elf::SHT_PROGBITS, elf::SHF_EXECINSTR),
            None => (".bss", elf::SHT_NOBITS, elf::SHF_WRITE),
        };
        let header = SectionHeader {
            sh_type,
            sh_flags: sh_flags | elf::SHF_ALLOC,
            sh_addr: loaded.bias.load(section.range.start),
            sh_size: section.range.end.0 - section.range.start.0,
            sh_addralign: 1,
            ..Default::default()
        };
        parts.push(Part {
            name,
            header,
            data: data.into(),
        });
    }
    let mut unloaded = vec![(formatter::SECTION, formatters)];
    debug.for_each(|id, section| {
        unloaded.push((id.name(), section.slice()));
        Ok::<_, Error>(())
    })?;
    for (name, data) in unloaded {
        let header = SectionHeader {
            sh_type: elf::SHT_PROGBITS,
            sh_size: data.len() as u64,
            sh_addralign: 1,
            ..Default::default()
        };
        if !data.is_empty() {
            parts.push(Part {
                name,
                header,
                data: data.into(),
            });
        }
    }
    Ok(parts)
}

/// The whole file.
pub fn write(
    contents: &Contents<'_>,
    debug: &Sections,
    formatters: &[u8],
    dialect: Dialect,
) -> Result<Vec<u8>, Error> {
    let loaded = contents.loaded;
    let object = &loaded.object;
    let mut parts = parts(contents, debug, formatters)?;
    // gdb has no use for segments, and would spend a round trip on each.
    let loaded_parts = if dialect == Dialect::Lldb {
        contents.sections.len()
    } else {
        0
    };
    let mut file = Vec::new();
    let mut writer = Writer::new(object::Endianness::Little, true, &mut file);

    writer.reserve_file_header();
    writer.reserve_program_headers(loaded_parts as u32);
    writer.reserve_null_section_index();
    let mut places = Vec::new();
    for part in &mut parts {
        part.header.sh_offset = writer.reserve(part.data.len() as u64, 1);
        places.push((
            writer.reserve_section_index(),
            writer.add_section_name(part.name.as_bytes()),
        ));
    }
    writer.reserve_null_symbol_index();
    let mut symbols = Vec::new();
    for (list, kind) in [
        (contents.functions, elf::STT_FUNC),
        (contents.variables, elf::STT_OBJECT),
    ] {
        for symbol in list {
            let section = (contents.sections)
                .partition_point(|section| section.range.end <= symbol.range.start);
            let (section, _) = places[section];
            writer.reserve_symbol_index(Some(section));
            symbols.push((
                symbol,
                kind,
                section,
                writer.add_string(symbol.name.as_bytes()),
            ));
        }
    }
    writer.reserve_symtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab_section_index();
    writer.reserve_strtab()?;
    writer.reserve_shstrtab_section_index();
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();

    writer.write_file_header(&FileHeader {
        e_type: elf::ET_DYN,
        e_machine: elf::EM_X86_64,
        ..Default::default()
    })?;
    writer.write_align_program_headers();
    for Part { header, data, .. } in &parts[..loaded_parts] {
        writer.write_program_header(&ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: elf::PF_R
                | if data.is_empty() {
                    elf::PF_W
                } else {
                    elf::PF_X
                },
            p_offset: header.sh_offset,
            p_vaddr: header.sh_addr,
            p_paddr: header.sh_addr,
            p_filesz: data.len() as u64,
            p_memsz: header.sh_size,
            p_align: 1,
        });
    }
    parts.iter().for_each(|part| writer.write(&part.data));
    writer.write_null_symbol();
    for (symbol, kind, section, name) in symbols {
        // With no line to go by, a client breaks at the symbol, which a wave may start beyond.
        let has_prologue = || object.debug_info()?.prologue_end(&symbol.range);
        let start = match symbol.entry {
            entry if entry != symbol.range.start && has_prologue().is_none() => entry,
            _ => symbol.range.start,
        };
        writer.write_symbol(&Sym {
            section: Some(section.0),
            st_name: writer.string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, kind),
            st_value: loaded.bias.load(start),
            st_size: symbol.range.end.0.saturating_sub(start.0),
            st_other: Default::default(),
            st_shndx: elf::SHN_UNDEF,
        });
    }
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    for (part, (_, name)) in parts.iter().zip(places) {
        let sh_name = writer.section_name_offset(Some(name));
        writer.write_section_header(&SectionHeader {
            sh_name,
            ..part.header
        });
    }
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    Ok(file)
}
