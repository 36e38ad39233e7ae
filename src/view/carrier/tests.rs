//! Images of real code objects, sound and damaged, as LLVM's tools and gdb read them.

use std::process::Command;

use bytes::Bytes;
use object::{Object, ObjectSection};
use wavestub_arch::instruction;
use wavestub_harness::{Sample, assert_contains, captures, run};

use super::*;
use crate::symbols::testing::{compile, damaged, seeds};
use crate::symbols::{Bias, Catalog, ObjectId};

const BIAS: Bias = Bias(0x7f00_0000_0000);

fn samples() -> [Bytes; 3] {
    [
        Sample::new("variables.hip"),
        Sample::new("optimised.hip").flags(["-O2"]),
        Sample::new("optimised.hip")
            .flags(["-O2"])
            .compiler("scripts/hipcc-amd"),
    ]
    .map(compile)
}

fn catalog(bytes: Bytes) -> Option<Catalog> {
    let mut catalog = Catalog::default();
    catalog.insert(ObjectId(1), "sample", bytes, BIAS).ok()?;
    Some(catalog)
}

fn only(catalog: &Catalog) -> &Loaded {
    catalog.get(ObjectId(1)).unwrap()
}

/// What a tool prints for the image of the catalog's object.
fn inspect(catalog: &Catalog, tool: &str, flags: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        Image::build(only(catalog), None, Dialect::Gdb).unwrap().elf,
    )
    .unwrap();
    run(Command::new(tool).args(flags).arg(file.path())).success()
}

#[test]
fn llvm_finds_no_fault_in_an_images_dwarf() {
    for bytes in samples() {
        let report = inspect(&catalog(bytes).unwrap(), "llvm-dwarfdump-22", &["--verify"]);
        assert_contains(&report, "No errors.");
    }
}

#[test]
fn shadow_text_has_an_instruction_for_each_instruction_and_a_call_for_each_call() {
    let catalog = catalog(compile(Sample::new("variables.hip"))).unwrap();
    let object = &only(&catalog).object;
    let listing = inspect(&catalog, "llvm-objdump-22", &["-d", "--no-show-raw-insn"]);
    let starts = |pattern| -> Vec<u64> {
        let addresses = captures(&listing, pattern).into_iter();
        addresses
            .map(|address| u64::from_str_radix(address, 16).unwrap())
            .collect()
    };
    let (all, calls) = (
        starts(r"^ *([0-9a-f]+):\s+(?:nop|call|jmp)"),
        starts(r"^ *([0-9a-f]+):\s+call"),
    );
    assert!(!calls.is_empty());
    for function in object.functions() {
        let code = object.code(function.range.clone()).unwrap();
        for (offset, instruction) in instruction::sweep(object.target().unwrap().family, code) {
            let address = BIAS.load(function.range.start) + offset as u64;
            assert!(all.binary_search(&address).is_ok(), "{address:#x}");
            assert_eq!(
                calls.contains(&address),
                instruction.unwrap().is_call(),
                "{address:#x}"
            );
        }
    }
}

#[test]
fn any_read_of_code_gives_the_images_shadow_text_and_leaves_data_alone() {
    let catalog = catalog(compile(Sample::new("variables.hip"))).unwrap();
    let image = Image::build(only(&catalog), None, Dialect::Lldb).unwrap();
    let elf = object::File::parse(&image.elf[..]).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let whole = [&[0xc3; 100], text.data().unwrap(), &[0xc3; 100]].concat();
    let mut random = fastrand::Rng::with_seed(1);
    for start in (0..200)
        .map(|_| random.usize(..whole.len()))
        .chain([0, whole.len() - 150])
    {
        let expected = &whole[start..whole.len().min(start + 150)];
        let mut bytes = vec![0xc3; expected.len()];
        shadow(&catalog, text.address() - 100 + start as u64, &mut bytes);
        assert_eq!(bytes, expected, "at {start}");
    }
}

#[test]
fn bad_dwarf_costs_an_object_its_lines_but_not_its_functions() {
    let mut bytes = compile(Sample::new("variables.hip")).to_vec();
    let elf = object::File::parse(&bytes[..]).unwrap();
    let (start, size) = elf
        .section_by_name(".debug_info")
        .unwrap()
        .file_range()
        .unwrap();
    bytes[(start + size / 2) as usize..(start + size) as usize].fill(0xff);
    let catalog = catalog(bytes.into()).unwrap();
    let info = only(&catalog).object.debug_info().unwrap();
    assert!(info.fault().is_some() && info.entries().next().is_none());
    assert_contains(
        &inspect(&catalog, "gdb", &["-nx", "-batch", "-ex", "info functions"]),
        "inspect(Point&",
    );
}

#[test]
fn a_damaged_object_gives_an_image_or_an_error() {
    let (mut with_dwarf, mut refused) = (0, 0);
    for bytes in samples() {
        let elf = object::File::parse(&bytes[..]).unwrap();
        let sections = elf.sections().filter_map(|section| section.file_range());
        let mut parts: Vec<_> = sections
            .map(|(start, size)| start as usize..(start + size) as usize)
            .collect();
        parts.retain(|part| !part.is_empty());
        parts.extend([0..512, bytes.len() - 2048..bytes.len()]);
        for seed in seeds(40) {
            let mut bytes = damaged(&bytes, parts[seed as usize % parts.len()].clone(), seed);
            if seed % 50 == 0 {
                bytes.truncate(fastrand::Rng::with_seed(seed).usize(..bytes.len()));
            }
            let Some(catalog) = catalog(bytes) else {
                refused += 1;
                continue;
            };
            let loaded = only(&catalog);
            let Ok(image) = Image::build(loaded, None, Dialect::Gdb) else {
                continue;
            };
            let first = loaded.object.functions().first();
            let part = first.map(|first| Part::around(&loaded.object, first, |_| true));
            let part = part.and_then(|part| Image::build(loaded, Some(&part), Dialect::Gdb).ok());
            for image in part.into_iter().chain([image]) {
                object::File::parse(&image.elf[..])
                    .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            }
            for function in loaded.object.functions() {
                assert!(
                    !catalog.places(BIAS.load(function.range.start)).is_empty(),
                    "seed {seed}"
                );
            }
            let info = loaded.object.debug_info();
            with_dwarf += usize::from(info.is_some_and(|info| info.fault().is_none()));
        }
    }
    assert!(
        with_dwarf > 30 && refused > 2,
        "{with_dwarf} kept their DWARF, {refused} were refused"
    );
}
