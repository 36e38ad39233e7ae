//! What LLVM's own tools say of a program's GPU code: its calls, and its functions and lines.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::process::Command;

use wavestub_harness::{captures, run};

/// The start of an ELF file for AMD's HSA ABI.
const CODE_OBJECT: &[u8] = b"\x7fELF\x02\x01\x01\x40";

/// A function, physical or inlined, and the line in it.
#[derive(Clone, Debug)]
pub struct Place {
    pub function: String,
    pub line: u32,
}

/// Facts by ELF address.
pub struct Listing {
    pub symbols: HashMap<String, u64>,
    pub calls: HashSet<u64>,
    pub ends: HashSet<u64>,
    /// Innermost first.
    pub places: HashMap<u64, Vec<Place>>,
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

impl Listing {
    /// Reads the code object that `program` embeds.
    pub fn of(program: &Path) -> Self {
        let bytes = std::fs::read(program).unwrap();
        let start = memchr::memmem::find(&bytes, CODE_OBJECT).unwrap();
        let object = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&object, &bytes[start..]).unwrap();
        let mut objdump = Command::new("llvm-objdump-22");
        let text = run(objdump.arg("-d").arg(object.path())).success();
        // The device library's functions come first, and the sample never calls them.
        let text = &text[text.find("<_Z4leafif>:").unwrap() - 17..];

        let addresses = |mnemonic: &str| -> Vec<u64> {
            let pattern = format!(r"^\s+{mnemonic}.*// ([0-9A-F]+):");
            captures(text, &pattern).into_iter().map(hex).collect()
        };
        let all = addresses("");
        let mut symbolizer = Command::new("llvm-symbolizer-22");
        symbolizer
            .args(["--inlines", "--functions=short", "--obj"])
            .arg(object.path());
        symbolizer.args(all.iter().map(|address| format!("{address:#x}")));
        let answers = run(&symbolizer).success();
        let places = answers.split("\n\n").map(|answer| {
            let lines: Vec<_> = answer.lines().collect();
            let place = |pair: &[&str]| Place {
                function: pair[0].to_owned(),
                line: pair[1].rsplit(':').nth(1).unwrap().parse().unwrap(),
            };
            lines.chunks(2).map(place).collect()
        });
        let symbols = captures(text, r"^[0-9a-f]+ <\w+>:")
            .into_iter()
            .map(|line| {
                let (address, name) = line.split_once(" <").unwrap();
                (name.trim_end_matches(">:").to_owned(), hex(address))
            });
        Self {
            symbols: symbols.collect(),
            calls: addresses("s_swappc").into_iter().collect(),
            ends: addresses("s_endpgm").into_iter().collect(),
            places: all.into_iter().zip(places).collect(),
        }
    }
}
