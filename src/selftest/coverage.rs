//! Whether the interpreter knows every instruction in real libraries. Only
//! `scripts/test --libraries` runs this, since it installs them.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use object::{Object, ObjectSection};
use wavestub_arch::Target;
use wavestub_harness::toolchain;

use crate::symbols::bundle::{code_objects, embedded_code_objects};

/// The targets for which no instruction may be lacking, and others whose share is only printed.
const WHOLE: [&str; 2] = ["gfx90a", "gfx942"];
const OTHERS: [&str; 3] = ["gfx1030", "gfx1100", "gfx1201"];

#[derive(Default)]
struct Tally {
    instructions: u64,
    /// How often each instruction occurs that the interpreter lacks.
    lacking: BTreeMap<&'static str, u64>,
}

/// By target.
#[derive(Default)]
struct Tallies(BTreeMap<&'static str, Tally>);

impl Tallies {
    fn count(&mut self, object: &[u8], chips: &[&'static Target]) {
        let elf = object::File::parse(object).unwrap();
        let object::FileFlags::Elf { e_flags, .. } = elf.flags() else {
            panic!("a code object is an ELF file");
        };
        let built_for = Target::from_elf_flags(e_flags.0);
        let chip = (chips.iter()).find(|chip| built_for.is_some_and(|it| chip.runs(it)));
        let (Some(chip), Some(text)) = (chip, elf.section_by_name(".text")) else {
            return;
        };
        let target = wavestub_isa::Target::named(chip.name).unwrap();
        let tally = self.0.entry(chip.name).or_default();
        let words = text.data().unwrap().as_chunks().0.iter();
        let words: Vec<_> = words.map(|it| u32::from_le_bytes(*it)).collect();
        let mut at = 0;
        while at < words.len() {
            // Zeros pad a function; as an instruction they would do nothing.
            if words[at] == 0 {
                at += 1;
                continue;
            }
            let identity = target.identify(&words[at..]);
            tally.instructions += 1;
            if !identity.as_ref().is_some_and(|it| it.modelled) {
                let name = identity.as_ref().map_or("undecoded", |it| it.mnemonic);
                *tally.lacking.entry(name).or_default() += 1;
            }
            at += identity.map_or(1, |it| it.size / 4);
        }
    }

    /// Counts a host library's code objects, a bundle's, or a bare one.
    fn count_file(&mut self, path: &Path) {
        let names = WHOLE.iter().chain(&OTHERS);
        let chips: Vec<_> = names.map(|it| Target::from_name(it).unwrap()).collect();
        let file = Bytes::from(std::fs::read(path).unwrap());
        match path.extension().and_then(|it| it.to_str()) {
            Some("dat" | "txt") => {}
            _ if file.starts_with(b"CCOB") => {
                code_objects(file, &chips).for_each(|it| self.count(&it.unwrap()[0], &chips));
            }
            Some("co" | "hsaco") => self.count(&file, &chips),
            _ => embedded_code_objects(&file, &chips)
                .for_each(|it| self.count(&it.unwrap()[0], &chips)),
        }
    }
}

fn assert_whole(library: &str, kernels: Option<&str>) {
    let folder = toolchain().join("libraries/usr/lib/x86_64-linux-gnu");
    let mut tallies = Tallies::default();
    tallies.count_file(&folder.join(library));
    for entry in kernels
        .into_iter()
        .flat_map(|it| folder.join(it).read_dir().unwrap())
    {
        tallies.count_file(&entry.unwrap().path());
    }
    for (target, tally) in &tallies.0 {
        let (all, lacking) = (tally.instructions, &tally.lacking);
        let known = all - lacking.values().sum::<u64>();
        println!("{library} on {target}: {known} of {all} known; lacking {lacking:?}");
    }
    for target in WHOLE {
        let tally = &tallies.0[target];
        assert!(tally.instructions > 100_000 && tally.lacking.is_empty());
    }
}

#[test]
#[ignore = "scripts/test --libraries runs it"]
fn rocblas() {
    assert_whole("librocblas.so.5", Some("rocblas/5/library"));
}

#[test]
#[ignore = "scripts/test --libraries runs it"]
fn rccl() {
    assert_whole("librccl.so.1", None);
}

#[test]
#[ignore = "scripts/test --libraries runs it"]
fn rocrand() {
    assert_whole("librocrand.so.1", None);
}
