//! Makes the tables of opcodes by showing every opcode of every target to LLVM's disassembler.

use std::collections::BTreeMap;
use std::fmt::Write;

use wavestub_harness::{has_compiler, llvm_tool, needs_llvm_23};

use super::layout::{self, TABLED, Words};
use super::table::Class;
use crate::family::Generation;
use crate::instruction::{Encoding, word};
use crate::target::Target;

const HEADER: &str = "\
# Opcodes that write something other than one register of their format's usual kind.
# A line of families, then rows of format, class and opcodes. Measured from LLVM's disassembler by
#   WAVESTUB_BLESS=1 WAVESTUB_ROCM=7 cargo test -p wavestub-arch the_opcode_table
";

/// An instruction as LLVM prints it.
pub struct Disassembled {
    pub mnemonic: String,
    pub operands: Vec<String>,
    pub bytes: Vec<u8>,
}

/// Runs `llvm-mc` on `input` and parses the instructions that it prints.
pub fn llvm_mc(target: &Target, flags: &[&str], input: &str) -> Vec<Disassembled> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let output = llvm_tool("llvm-mc", target.name)
        .args(["-triple=amdgcn-amd-amdhsa", "-show-encoding", "--no-warn"])
        .arg(format!("-mcpu={target}"))
        .args((target.family.generation >= Generation::Gfx11).then_some("-mattr=+real-true16"))
        .args(flags)
        .arg(file.path())
        .output()
        .expect("llvm-mc is not installed");
    assert!(output.status.code().is_some(), "llvm-mc: {}", output.status);
    let parse = |line: &str| {
        let (text, bytes) = line.split_once("; encoding: [")?;
        let (mnemonic, operands) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        let bytes = bytes.trim_end_matches(']').split(',');
        Some(Disassembled {
            mnemonic: mnemonic.to_owned(),
            operands: operands.split(", ").map(str::to_owned).collect(),
            bytes: (bytes.map(|byte| u8::from_str_radix(&byte[2..], 16).ok()))
                .collect::<Option<_>>()?,
        })
    };
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines().filter_map(parse).collect()
}

/// The valid instructions at the starts of `candidates`, and whatever their last words spell.
pub fn disassemble(target: &Target, candidates: &[Words]) -> Vec<Disassembled> {
    let mut input = String::new();
    for words in candidates {
        input.push('[');
        for byte in words.iter().flat_map(|word| word.to_le_bytes()) {
            write!(input, "{byte:#x} ").unwrap();
        }
        input.push_str("]\n");
    }
    llvm_mc(target, &["-disassemble"], &input)
}

/// The file letter, first number and count of an operand such as `v[4:7]`.
pub fn registers(operand: &str) -> Option<(char, u32, u32)> {
    let operand = operand.split([' ', '.', '/']).next()?;
    let file = operand
        .chars()
        .next()
        .filter(|file| "sva".contains(*file))?;
    let run = operand[1..].trim_matches(['[', ']']);
    let (first, last) = run.split_once(':').unwrap_or((run, run));
    let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
    Some((file, first, last + 1 - first))
}

/// Whether the first operand is only read, though it stands where a destination would.
pub fn first_operand_is_read(mnemonic: &str) -> bool {
    let read = [
        "s_cmpk",
        "s_setreg",
        "s_waitcnt",
        "s_cbranch",
        "s_atc",
        "s_dcache",
    ];
    let stores = mnemonic.contains("store") && !mnemonic.contains("_rtn");
    stores || read.iter().any(|start| mnemonic.starts_with(start))
}

/// Instructions with this opcode and a telltale destination, of which some should be valid.
fn probes(generation: Generation, encoding: Encoding, opcode: u32) -> Vec<Words> {
    let start = (0..512).map(|top| top << 23);
    let start = start.filter(|&word| Encoding::of(generation, word) == Some(encoding));
    let mut plain = [start.min().unwrap(), 0, 0];
    (layout::opcode(generation, encoding).unwrap()).set(&mut plain, opcode);
    if Encoding::of(generation, plain[0]) != Some(encoding) {
        return Vec::new();
    }
    let mut variants = vec![plain];
    let mut vary = |change: &dyn Fn(&mut Words)| {
        for index in 0..variants.len() {
            let mut words = variants[index];
            change(&mut words);
            variants.push(words);
        }
    };
    match encoding {
        Encoding::Vop1 | Encoding::Vop2 | Encoding::Vopc => {
            vary(&|words| layout::SRC0.set(words, 256));
        }
        Encoding::Vop3 | Encoding::Vop3p => {
            for bits in layout::VOP3_SRC {
                vary(&|words| bits.set(words, 256));
            }
        }
        Encoding::Flat => {
            // Some opcodes exist only in the global segment.
            let segment = layout::scratch(generation).selectors[0].0;
            vary(&|words| segment.set(words, 2));
            if generation >= Generation::Gfx12 {
                // Those that flush a cache must have the null register as their scalar address.
                vary(&|words| words[0] |= 124);
            }
        }
        _ => {}
    }
    if matches!(encoding, Encoding::Flat | Encoding::Buffer) {
        vary(&|words| layout::return_flag(generation, encoding).set(words, 1));
    }
    if let Some(bits) = layout::destination(generation, encoding) {
        vary(&|words| bits.set(words, 64));
        // The upper half of v64, for a 16-bit result; EXEC, for a comparison that writes it.
        let other = match encoding {
            Encoding::Vop1 | Encoding::Vop2 => Some(192),
            Encoding::Vop3 => Some(126),
            _ => None,
        };
        if let Some(other) = other {
            vary(&|words| bits.set(words, other));
        }
    }
    variants.sort_unstable();
    variants.dedup();
    variants
}

/// The class of a scalar instruction whose result is known exactly.
fn exact_scalar(name: &str) -> Option<String> {
    let (name, kind) = name.strip_prefix("s_")?.rsplit_once('_')?;
    let (name, saves) = (name.strip_suffix("_saveexec")).map_or((name, ""), |n| (n, "-saveexec"));
    let arithmetic = match (name, kind) {
        ("mov" | "movk", _) => "move",
        ("add" | "addk" | "add_co" | "addk_co", "i32" | "u32") => "add",
        ("add_nc", "u64") => "add",
        ("sub" | "sub_co", "i32" | "u32") => "subtract",
        ("and" | "or" | "xor" | "not", _) => name,
        ("andn2" | "and_not1", _) => "and-not",
        ("orn2" | "or_not1", _) => "or-not",
        _ => return None,
    };
    let words = if kind.ends_with("64") { 2 } else { 1 };
    Some(format!("{arithmetic}{saves}.{words}"))
}

/// The name of an instruction's class, unless this instance of it does not show that.
fn classify(encoding: Encoding, instruction: &Disassembled) -> Option<String> {
    let name = instruction.mnemonic.trim_end_matches("_e32");
    let name = name.trim_end_matches("_e64");
    let operands = &instruction.operands;
    let whole_words = [
        "dword", "dwordx2", "dwordx3", "dwordx4", "b32", "b64", "b96", "b128",
    ];
    let access = (name.splitn(3, '_').nth(2))
        .and_then(|size| whole_words.iter().position(|whole| *whole == size))
        .filter(|_| matches!(encoding, Encoding::Flat | Encoding::Buffer))
        .map(|index| (name.split('_').nth(1), index % 4 + 1));
    let named = match (name, access) {
        (_, Some((Some(kind @ ("load" | "store")), count))) => {
            return Some(format!("{kind}.{count}"));
        }
        ("v_mov_b32", _) => "copy",
        ("v_accvgpr_write_b32", _) => "copy-to-acc",
        ("v_accvgpr_read_b32", _) => "copy-from-acc",
        ("v_accvgpr_mov_b32", _) => "copy-acc",
        ("v_readlane_b32", _) => "read-lane",
        ("v_writelane_b32", _) => "write-lane",
        ("v_swap_b16", _) => "swap-halves",
        _ if name.starts_with("v_") && name.contains("_swap") => "swap",
        _ if name.starts_with("v_cmpx") => "compare-exec",
        _ if name.starts_with("v_cmp") => "compare",
        _ if first_operand_is_read(name) => "nothing",
        _ => "",
    };
    if !named.is_empty() {
        return Some(named.to_owned());
    }
    if let Some(exact) = exact_scalar(name) {
        return Some(exact);
    }
    let (file, first, count) = registers(&operands[0]).filter(|(_, first, _)| *first >= 64)?;
    let carries = ["_co_", "v_div_scale", "v_mad_u64_u32", "v_mad_i64_i32"];
    let kind = match file {
        's' if name.contains("exec") => "write-exec",
        's' => "scalar",
        'a' => "acc",
        _ if name.contains("mfma") => "matrix",
        _ if name.contains("atomic") => "atomic",
        _ if carries.iter().any(|part| name.contains(part)) => "carry",
        _ if first == 64 && operands[0].starts_with("v64.h") => return Some("half".to_owned()),
        _ => "vector",
    };
    Some(format!("{kind}.{count}"))
}

/// The class names of a target's opcodes, by place in [`TABLED`] and opcode.
fn measure(target: &Target) -> BTreeMap<(usize, u32), String> {
    let generation = target.family.generation;
    let mut candidates = Vec::new();
    for (encoding, _) in TABLED {
        for opcode in 0..=layout::opcode(generation, encoding).unwrap().max() {
            candidates.extend(probes(generation, encoding, opcode));
        }
    }
    let mut classes = BTreeMap::new();
    for instruction in disassemble(target, &candidates) {
        let words = std::array::from_fn(|index| word(&instruction.bytes, index).unwrap_or(0));
        let encoding = Encoding::of(generation, words[0]);
        let Some(format) = TABLED.iter().position(|(e, _)| Some(*e) == encoding) else {
            continue;
        };
        let encoding = TABLED[format].0;
        let opcode = layout::opcode(generation, encoding).unwrap().get(&words);
        let class = classes.entry((format, opcode)).or_insert("nothing".into());
        if let Some(shown) = classify(encoding, &instruction).filter(|_| class != "half") {
            *class = shown;
        }
    }
    classes
}

fn runs(opcodes: &[u32]) -> String {
    let runs = opcodes.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(" ")
}

fn table(chips: &[&'static Target]) -> String {
    let mut families: BTreeMap<(usize, String, u32), Vec<&str>> = BTreeMap::new();
    // A family's last chip has its newest opcodes, and no family gives an opcode two meanings.
    for family in chips.chunk_by(|a, b| a.family == b.family) {
        let target = family[family.len() - 1];
        for ((format, opcode), class) in measure(target) {
            if Class::from_name(&class).unwrap() != Class::usual(TABLED[format].0) {
                (families.entry((format, class, opcode)).or_default()).push(target.family.name);
            }
        }
    }
    let mut sections: BTreeMap<String, BTreeMap<(usize, String), Vec<u32>>> = BTreeMap::new();
    for ((format, class, opcode), names) in families {
        let section = sections.entry(names.join(" ")).or_default();
        section.entry((format, class)).or_default().push(opcode);
    }
    let mut text = HEADER.to_owned();
    for (names, rows) in sections {
        writeln!(text, "{names}").unwrap();
        for ((format, class), opcodes) in rows {
            writeln!(text, "  {} {class} {}", TABLED[format].1, runs(&opcodes)).unwrap();
        }
    }
    text
}

#[test]
fn the_opcode_table_is_what_llvm_says() {
    let (newer, older): (Vec<_>, Vec<_>) = Target::chips().partition(|it| needs_llvm_23(it.name));
    assert_is_fresh("opcodes.txt", &table(&older));
    if has_compiler(newer[0].name) {
        assert_is_fresh("opcodes-llvm-23.txt", &table(&newer));
    }
}

fn assert_is_fresh(name: &str, measured: &str) {
    let path = &format!("{}/src/effect/{name}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("WAVESTUB_BLESS").is_some() {
        std::fs::write(path, measured).unwrap();
    }
    let kept = std::fs::read_to_string(path).unwrap();
    assert!(kept == measured, "{path} is stale: see its first lines");
}
