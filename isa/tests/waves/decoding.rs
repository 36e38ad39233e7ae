//! The decoder against LLVM's, on random instructions of every family.

use std::collections::HashSet;
use std::path::Path;
use std::process::{Command, Stdio};

use wavestub_isa::{Family, Target, TrapHandler, WaveSize, Yield};

use crate::bench::{Bench, MEMORY_SIZE, filter, llvm_mc};

fn long() -> bool {
    std::env::var_os("WAVESTUB_LONG").is_some_and(|value| value == "1")
}

/// The newest target of each family.
fn families() -> impl Iterator<Item = Target> {
    let mut seen = HashSet::new();
    Target::ALL
        .iter()
        .rev()
        .copied()
        .filter(move |target| seen.insert(target.family))
}

/// Random words. Sparse ones are more often valid, and some name a literal, SDWA or DPP.
fn random_words(random: &mut fastrand::Rng) -> [u32; 3] {
    let mut words = [0; 3].map(|_| (0..random.u32(1..4)).fold(!0, |word, _| word & random.u32(..)));
    let opcode_bits = !0 << [8, 13, 16, 22][random.usize(..4)];
    words[0] = words[0] & !opcode_bits | random.u32(..) & opcode_bits;
    // VOP3 has the most opcodes, in the least space.
    if random.u32(..4) == 0 {
        words[0] = words[0] & 0x07ff_ffff | 0xd000_0000;
    }
    if random.u32(..4) == 0 {
        let word = &mut words[random.usize(..2)];
        *word = *word & !0x1ff | [0xff, 0xfe, 0xf9, 0xfa, 0xe9][random.usize(..5)];
    }
    words
}

/// LLVM's listing of those of 500 random probes that it accepts.
fn disassemble_some(target: Target, random: &mut fastrand::Rng) -> String {
    let probe = |_| {
        let bytes = random_words(random).into_iter().flat_map(u32::to_le_bytes);
        format!(
            "[{}]\n",
            bytes.map(|byte| format!("{byte:#x} ")).collect::<String>()
        )
    };
    let probes: String = (0..500).map(probe).collect();
    let mut llvm = llvm_mc(target);
    llvm.args(["--disassemble", "--show-encoding"])
        .stderr(Stdio::null());
    llvm.env("LLVM_DISABLE_SYMBOLIZATION", "1");
    String::from_utf8_lossy(&filter(&mut llvm, probes.into())).into_owned() + "\n"
}

/// Reads a line such as `s_nop 0 ; encoding: [0x00,0x00,0x80,0xbf]`.
fn parse(line: &str) -> Option<(&str, Vec<u32>)> {
    let (text, bytes) = line.strip_suffix(']')?.split_once("encoding: [")?;
    let mut mnemonic = text.split_whitespace().next()?;
    for suffix in ["_dpp", "_sdwa", "_e32", "_e64"] {
        mnemonic = mnemonic.trim_end_matches(suffix);
    }
    let bytes = bytes
        .split(',')
        .map(|byte| u8::from_str_radix(byte.strip_prefix("0x")?, 16).ok());
    let bytes = bytes.collect::<Option<Vec<_>>>()?;
    Some((
        mnemonic,
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect(),
    ))
}

#[test]
fn mnemonics_and_lengths_are_llvms() {
    const GRAPHICS: [&str; 11] = [
        "tensor_",
        "image_",
        "tbuffer_",
        "exp",
        "v_interp",
        "lds_",
        "ds_param",
        "ds_direct",
        "buffer_store_lds",
        "buffer_load_format_d16",
        "buffer_store_format_d16",
    ];
    for target in families() {
        let mut random = fastrand::Rng::with_seed(target.family as u64);
        // LLVM 22 crashes on a few probes, which then costs only their batch.
        let batches = 0..if long() { 120 } else { 12 };
        let listing: String = batches
            .map(|_| disassemble_some(target, &mut random))
            .collect();
        let mut agreed = HashSet::new();
        let mut differences = Vec::new();
        for line in listing.lines() {
            let Some((mnemonic, words)) = parse(line) else {
                continue;
            };
            // LLVM accepts gfx9's encoding of the mixed-precision instructions on later targets.
            let foreign = target.family.generation() > 9 && words[0] >> 24 == 0xd3;
            if foreign && mnemonic.contains("_mix") || line.contains("Invalid") {
                continue;
            }
            match target.identify(&words) {
                Some(ours) if (ours.mnemonic, ours.size) == (mnemonic, 4 * words.len()) => {
                    agreed.insert(mnemonic);
                }
                _ if GRAPHICS.iter().any(|prefix| mnemonic.starts_with(prefix)) => {}
                ours => differences.push(format!("{line}: {ours:?}")),
            }
        }
        assert!(
            differences.is_empty(),
            "{}:\n{}",
            target.name,
            differences.join("\n")
        );
        assert!(
            agreed.len() > 200,
            "{}: only {} mnemonics",
            target.name,
            agreed.len()
        );
    }
}

#[test]
fn the_opcode_tables_are_what_their_script_makes() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("opcodes");
    for generation in if long() {
        &["9", "10", "11", "12"][..]
    } else {
        &["12"]
    } {
        let made = filter(
            Command::new(folder.join("generate.py")).arg(generation),
            Vec::new(),
        );
        let kept = std::fs::read(folder.join(format!("gfx{generation}.txt"))).expect("the table");
        assert!(made == kept, "the table of gfx{generation} is stale");
    }
}

#[test]
fn any_words_on_any_registers_run_without_a_panic() {
    for target in families() {
        let mut random = fastrand::Rng::with_seed(target.family as u64);
        let mut completed = 0;
        let rounds = if long() { 2_000 } else { 60 };
        for round in 0..rounds {
            let wave32 = target.family == Family::Gfx125
                || target.family >= Family::Gfx101 && round % 2 == 0;
            let mut bench = Bench::new(
                target,
                if wave32 {
                    WaveSize::Wave32
                } else {
                    WaveSize::Wave64
                },
            );
            bench.handler = TrapHandler {
                entry: MEMORY_SIZE as u64,
                ..bench.handler
            };
            let mut value =
                || [0, 1, !0, 1 << 31, random.u32(..), random.u32(..999)][random.usize(..6)];
            bench
                .wave
                .vgprs
                .iter_mut()
                .flatten()
                .for_each(|word| *word = value());
            bench.wave.sgprs_mut().fill_with(&mut value);
            bench.wave.set_m0(value());
            bench.wave.mode = value() & !0x80f;
            let start = bench.wave.clone();
            for _ in 0..200 {
                let words = random_words(&mut random).map(u32::to_le_bytes);
                bench.memory.0[..12].copy_from_slice(words.as_flattened());
                bench.code.invalidate();
                bench.wave.clone_from(&start);
                completed += usize::from(bench.run(1) == Yield::Budget && bench.wave.pc <= 12);
            }
        }
        assert!(
            completed > 50 * rounds,
            "{}: only {completed} ran",
            target.name
        );
    }
}
