//! Instruction lengths, classes and memory operands, against LLVM's disassembler.

use std::fs;
use std::path::{Path, PathBuf};

use wavestub_arch::access::{Access, Kind, Term};
use wavestub_arch::instruction::{Condition, Flow, Instruction, ScalarOperand, is_padding};
use wavestub_arch::wait::Counter;
use wavestub_arch::{AddressSpace, Generation, Target};
use wavestub_harness::{Sample, has_compiler, llvm_tool, long, run, toolchain};

/// One target of each family, and gfx1150 for its scalar floats; or all of them.
fn chips() -> Vec<&'static Target> {
    let mut chips: Vec<_> = Target::chips().filter(|it| has_compiler(it.name)).collect();
    if !long() {
        chips.dedup_by(|next, kept| next.family == kept.family && next.name != "gfx1150");
    }
    chips
}

/// A line of `llvm-objdump`.
struct Line {
    address: u64,
    text: String,
    bytes: Vec<u8>,
}

/// The instructions from address `start` on, and whether LLVM got to the end.
fn disassemble(chip: &Target, file: &Path, start: u64) -> (Vec<Line>, bool) {
    let flags = [
        "-d",
        &format!("--mcpu={chip}"),
        &format!("--start-address={start}"),
    ];
    let listing = run(llvm_tool("llvm-objdump", chip.name)
        .args(flags)
        .arg(file)
        .env("LLVM_DISABLE_SYMBOLIZATION", "1"));
    let lines = listing.stdout.lines().filter_map(|line| {
        let (text, comment) = line.strip_prefix('\t')?.split_once("// ")?;
        let (address, words) = comment.split_once(": ")?;
        let words = words
            .split(' ')
            .map_while(|word| u32::from_str_radix(word, 16).ok());
        Some(Line {
            address: u64::from_str_radix(address, 16).ok()?,
            text: text.trim().into(),
            bytes: words.flat_map(u32::to_le_bytes).collect(),
        })
    });
    let valid = lines.filter(|line| !line.text.starts_with('.') && !line.text.contains("/*"));
    (valid.collect(), listing.status == 0)
}

/// The start of the name that LLVM gives an instruction of this class.
fn names(flow: Flow) -> &'static [&'static str] {
    match flow {
        Flow::Next => &[""],
        Flow::Branch(_) => &["s_branch", "s_add_pc"],
        Flow::BranchIf(Condition::Scc(false), _) => &["s_cbranch_scc0"],
        Flow::BranchIf(Condition::Scc(true), _) => &["s_cbranch_scc1"],
        Flow::BranchIf(Condition::VccZero(true), _) => &["s_cbranch_vccz"],
        Flow::BranchIf(Condition::VccZero(false), _) => &["s_cbranch_vccnz"],
        Flow::BranchIf(Condition::ExecZero(true), _) => &["s_cbranch_execz"],
        Flow::BranchIf(Condition::ExecZero(false), _) => &["s_cbranch_execnz"],
        Flow::BranchIf(Condition::Other, _) => &["s_cbranch_cdbg", "s_subvector_loop"],
        Flow::Call(..) => &["s_call_"],
        Flow::SwapPc { .. } => &["s_swappc_b64", "s_swap_pc_i64"],
        Flow::SetPc(_) => &["s_setpc_b64", "s_set_pc_i64"],
        Flow::GetPc(_) => &["s_getpc_b64", "s_get_pc_i64"],
        Flow::End => &["s_endpgm"],
        Flow::Trap(_) => &["s_trap"],
        Flow::Barrier => &["s_barrier"],
        Flow::ReleaseVgprs => &["s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)"],
        Flow::Clause => &["s_clause"],
        Flow::Irregular => &[
            "s_cbranch_join",
            "s_cbranch_i_fork",
            "s_cbranch_g_fork",
            "s_rfe",
            "s_add_pc",
        ],
    }
}

fn is_control(text: &str) -> bool {
    let starts = [
        "s_branch",
        "s_cbranch",
        "s_call",
        "s_swappc",
        "s_setpc",
        "s_getpc",
        "s_swap_pc",
        "s_set_pc",
        "s_get_pc",
        "s_add_pc",
        "s_endpgm",
        "s_trap",
        "s_rfe",
        "s_subvector",
        "s_clause",
        "s_barrier_wait",
    ];
    text == "s_barrier"
        || text.contains("MSG_DEALLOC_VGPRS")
        || starts.iter().any(|start| text.starts_with(start))
}

/// The space, kind and size that the name of a plain load or store gives.
fn plain_access(name: &str) -> Option<(AddressSpace, Kind, u32)> {
    let (prefix, rest) = name.split_once('_')?;
    let (verb, width) = rest.split_once('_')?;
    let space = match prefix {
        "flat" => AddressSpace::Generic,
        "global" | "cluster" | "buffer" | "s" => AddressSpace::Global,
        "scratch" => AddressSpace::PrivateLane,
        "ds" => AddressSpace::Local,
        _ => return None,
    };
    let kind = match verb {
        "load" | "read" | "read2" | "read2st64" => Kind::Load,
        "store" | "write" | "write2" | "write2st64" if prefix != "s" => Kind::Store,
        _ => return None,
    };
    let decoration = |part: &&str| ["d16", "hi", "2addr", "stride64", "monitor"].contains(part);
    let size = match width.split('_').find(|part| !decoration(part))? {
        "byte" | "ubyte" | "sbyte" => 1,
        "short" | "ushort" | "sshort" => 2,
        "dword" => 4,
        words if words.starts_with("dwordx") => 4 * words[6..].parse::<u32>().ok()?,
        bits => {
            bits.strip_prefix(['b', 'u', 'i'])?
                .parse::<u32>()
                .ok()
                .filter(|_| !width.split('_').any(|part| part.starts_with("tr")))?
                / 8
        }
    };
    Some((space, kind, size))
}

fn check_access(chip: &Target, text: &str, bytes: &[u8]) -> Result<(), String> {
    let name = text.split(' ').next().unwrap_or_default();
    let unusual = ["idxen", "addtid", " lds", " gds", " tfe"]
        .iter()
        .any(|word| text.contains(word));
    let (expected, found) = (plain_access(name), Access::decode(chip.family, bytes));
    let Some(access) = found.filter(|_| !unusual) else {
        // A buffer's offset can be a constant that no compiler would give it.
        let missed = expected.is_some() && !unusual && !name.starts_with("buffer");
        return if missed {
            Err("no access is decoded".into())
        } else {
            Ok(())
        };
    };
    let wrong = |what: &str| Err(format!("wrong {what} in {access:?}"));
    match expected {
        Some(expected) if expected != (access.space, access.kind, access.size) => {
            return wrong("kind");
        }
        None if access.kind != Kind::Atomic => return wrong("kind"),
        None if !name.starts_with("ds_") && !name.contains("atomic") => return wrong("kind"),
        _ => {}
    }
    let operands: Vec<&str> = text.split([' ', ',']).collect();
    let named = |term: &Term| match *term {
        Term::Scalar(ScalarOperand(n)) => n >= 102 || operands.contains(&&*format!("s{n}")),
        Term::ScalarPair(ScalarOperand(n)) => {
            n >= 102 || n % 2 == 1 || operands.contains(&&*format!("s[{n}:{}]", n + 1))
        }
        Term::Vector(n) => operands.contains(&&*format!("v{n}")),
        Term::VectorPair(n) => operands.contains(&&*format!("v[{n}:{}]", u32::from(n) + 1)),
    };
    if !access.terms.iter().all(named) {
        return wrong("register");
    }
    let has_constant = access.buffer.is_some()
        && !access
            .terms
            .iter()
            .any(|term| matches!(term, Term::Scalar(_)));
    if let (Some(offset), false) = (
        operands
            .iter()
            .find_map(|operand| operand.strip_prefix("offset:"))
            .filter(|_| !name.starts_with("s_")),
        has_constant,
    ) {
        // A flat offset has no sign before gfx12, and LLVM prints the bit that the hardware ignores.
        let same = offset.parse() == Ok(access.offsets[0])
            || (access.space == AddressSpace::Generic && access.offsets[0] < 0);
        return if same { Ok(()) } else { wrong("offset") };
    }
    Ok(())
}

fn check(chip: &Target, line: &Line) -> Result<(), String> {
    let padded = [line.bytes.as_slice(), &[0; 20]].concat();
    let decoded = Instruction::decode(chip.family, &padded).ok_or("no format")?;
    if decoded.length != line.bytes.len() {
        return Err(format!("length {}", decoded.length));
    }
    let named = names(decoded.flow)
        .iter()
        .any(|name| line.text.starts_with(name));
    if !named || is_control(&line.text) != (decoded.flow != Flow::Next) {
        return Err(format!("{:?}", decoded.flow));
    }
    if let Flow::Branch(offset) | Flow::BranchIf(_, offset) | Flow::Call(_, offset) = decoded.flow
        && !line.text.starts_with("s_add_pc")
        && let Some(Ok(words)) = line.text.rsplit(' ').next().map(str::parse::<u16>)
        && 4 + 4 * i32::from(words as i16) != offset
    {
        return Err(format!("offset {offset}"));
    }
    check_wait(chip, &line.text, &line.bytes)?;
    check_access(chip, &line.text, &line.bytes)
}

/// An instruction waits for a counter to reach zero just where LLVM's text says so.
fn check_wait(chip: &Target, text: &str, bytes: &[u8]) -> Result<(), String> {
    let (name, operands) = text.split_once(' ').unwrap_or((text, ""));
    let count = operands
        .rsplit(' ')
        .next()
        .and_then(|count| count.strip_prefix("0x"));
    let count = count.and_then(|count| u32::from_str_radix(count, 16).ok());
    let is_gfx12 = chip.family.generation >= Generation::Gfx12;
    for (counter, old, new) in [
        (Counter::Load, "vmcnt", "loadcnt"),
        (Counter::Store, "vscnt", "storecnt"),
        (Counter::Scalar, "lgkmcnt", "kmcnt"),
    ] {
        let expected = match name {
            "s_wait_idle" => true,
            "s_waitcnt" => is_gfx12 || operands.contains(&format!("{old}(0)")),
            _ if name == format!("s_wait_{new}_dscnt") => count.is_some_and(|n| n & 0x3f00 == 0),
            _ if name == format!("s_waitcnt_{old}") || name == format!("s_wait_{new}") => {
                count == Some(0)
            }
            _ => false,
        };
        if expected != (counter.left_by(chip.family, bytes) == Some(0)) {
            return Err(format!("the wait for {counter:?}"));
        }
    }
    Ok(())
}

fn check_all(chip: &Target, lines: &[Line], at_least: usize) {
    let describe = |line: &Line| {
        Some(format!(
            "{} {:02x?}: {}",
            line.text,
            line.bytes,
            check(chip, line).err()?
        ))
    };
    let wrong: Vec<String> = lines.iter().filter_map(describe).collect();
    println!("{chip}: {} instructions", lines.len());
    assert!(
        wrong.is_empty(),
        "{chip}: {} differ:\n{}",
        wrong.len(),
        wrong[..wrong.len().min(12)].join("\n")
    );
    assert!(lines.len() >= at_least);
}

/// For a chip that the device libraries do not list, the flags that link them all the same.
fn library_flags(chip: &Target) -> Vec<String> {
    let folder = toolchain().join("device-libs/lib/amdgcn/bitcode");
    if folder
        .join(format!("oclc_isa_version_{}.bc", &chip.name[3..]))
        .exists()
    {
        return Vec::new();
    }
    let link = |name| {
        format!(
            "-Xclang=-mlink-builtin-bitcode -Xclang={}/{name}.bc",
            folder.display()
        )
    };
    let links = ["opencl", "ocml", "ockl"].map(link).join(" ");
    format!("-nogpulib -c {links}")
        .split(' ')
        .map(String::from)
        .collect()
}

/// The object file that LLVM makes of assembly text.
fn assemble(chip: &Target, text: &str, folder: &Path) -> PathBuf {
    let (source, object) = (folder.join("code.s"), folder.join("code.o"));
    fs::write(&source, text).unwrap();
    let mut llvm = llvm_tool("llvm-mc", chip.name);
    llvm.args([
        "-triple=amdgcn-amd-amdhsa",
        "-filetype=obj",
        &format!("-mcpu={chip}"),
    ]);
    run(llvm.arg("-o").args([&object, &source])).success();
    object
}

#[test]
fn gfx1250s_long_instructions_and_relative_jumps_decode_as_llvm_assembles_them() {
    let cases = [
        ("s_add_pc_i64 -8", Flow::Branch(-4)),
        ("s_add_pc_i64 0x1000", Flow::Branch(0x1008)),
        ("s_add_pc_i64 lit64(-0x1000)", Flow::Branch(12 - 0x1000)),
        ("s_add_pc_i64 0x123456789", Flow::Irregular),
        ("s_add_pc_i64 s[2:3]", Flow::Irregular),
        (
            "v_fmaak_f64 v[0:1], v[2:3], v[4:5], 0x123456789",
            Flow::Next,
        ),
        (
            "v_wmma_scale_f32_16x16x128_f8f6f4 v[0:7], v[8:23], v[24:39], v[40:47], v1, v2",
            Flow::Next,
        ),
        (
            "v_wmma_scale16_f32_32x16x128_f4 v[0:15], v[16:31], v[32:39], v[40:55], v[2:3], v[4:5]",
            Flow::Next,
        ),
        ("tensor_load_to_lds s[0:3], s[4:11]", Flow::Next),
    ];
    let (chip, folder) = (
        Target::from_name("gfx1250").unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let object = assemble(chip, &cases.map(|case| case.0).join("\n"), folder.path());
    let (lines, _) = disassemble(chip, &object, 0);
    check_all(chip, &lines, cases.len());
    let flow = |line: &Line| Instruction::decode(chip.family, &line.bytes).unwrap().flow;
    assert_eq!(
        Vec::from_iter(lines.iter().map(flow)),
        cases.map(|case| case.1)
    );
}

#[test]
fn branches_and_padding_are_as_llvm_assembles_them() {
    let folder = tempfile::tempdir().unwrap();
    for chip in chips() {
        let text = "s_branch -32768\ns_branch 32767\n.p2align 4\ns_nop 1";
        let (lines, _) = disassemble(chip, &assemble(chip, text, folder.path()), 0);
        let words = Vec::from_iter(lines.iter().map(|it| it.bytes[..].try_into().unwrap()));
        let distances = [-0x2_0004, -0x2_0000, 0x1_fffc, 0x2_0000];
        let expected = [None, Some(words[0]), Some(words[1]), None];
        assert_eq!(distances.map(|it| chip.family.branch(it)), expected);
        let padding = Vec::from_iter(words.into_iter().map(is_padding));
        assert_eq!(padding, [false, false, true, true, false], "{chip}");
    }
}

#[test]
fn compiled_kernels_decode_as_llvm_says() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mixture.cl");
    for chip in chips() {
        let levels: &[&str] = if long() { &["-O0", "-O2"] } else { &["-O2"] };
        for level in levels {
            let object = Sample::new(&source)
                .targets([chip.name])
                .flags([*level, "-g0"])
                .flags(library_flags(chip).iter().map(String::as_str))
                .build();
            let (lines, whole) = disassemble(chip, &object, 0);
            assert!(whole);
            check_all(chip, &lines, 1000);
        }
    }
}

/// Whether LLVM reads these bytes in a way that the chip's formats have no room for.
fn is_llvms_own(chip: &Target, line: &Line) -> bool {
    let (text, bytes) = (&line.text, &line.bytes);
    // A buffer instruction takes no literal for its scalar offset.
    let has_literal = text.contains("buffer_") && bytes.len() == 12 && bytes[7] == 255;
    // For these LLVM also tries gfx9's encoding on later chips.
    let is_gfx9s = text.starts_with("v_fma_mix") && bytes[3] == 0xd3;
    // It ignores fields that must be zero: an unused third operand, and a message's upper byte.
    let third = bytes
        .get(6..8)
        .map(|it| u16::from_le_bytes([it[0], it[1]]) >> 2 & 0x1ff);
    let has_stray_bits = (text.starts_with("v_") && bytes.len() == 8 && third == Some(255))
        || (text.starts_with("s_sendmsg")
            && text.contains("DEALLOC")
            && bytes[..4] != [3, 0, 0xb6, 0xbf]);
    // It reads a 64-bit literal after a packed instruction too, which can have none.
    let has_long_literal = text.starts_with("v_pk_") && bytes.len() == 16;
    has_literal
        || has_long_literal
        || has_stray_bits
        || (is_gfx9s && !chip.to_string().starts_with("gfx9"))
}

#[test]
fn random_instructions_decode_as_llvm_says() {
    const STRIDE: u64 = 32;
    let mut random = fastrand::Rng::with_seed(3);
    let count = if long() { 100_000 } else { 5000 };
    let folder = tempfile::tempdir().unwrap();
    for chip in chips() {
        let mut text = String::new();
        for index in 0..count {
            // Unused fields must be zero, so sparse words are valid more often.
            let mut sparse =
                || (0..random.usize(1..=3)).fold(u32::MAX, |word, _| word & random.u32(..));
            let [mut first, second, third] = [sparse(), sparse(), sparse()];
            first |= match random.u8(..8) {
                0 => random.u32(0x17d..=0x17f) << 23 | random.u32(..128) << 16,
                1 => random.u32(..) & !0x1ff | random.choice([255, 254, 250, 249, 233]).unwrap(),
                2 => random.u32(..) & 0xff80_0000,
                _ => 0xc000_0000 | random.u32(..16) << 26,
            };
            text += &format!("word{index}: .long {first}, {second}, {third}, 1, 1, 1, 1, 1\n");
        }
        let object = assemble(chip, &text, folder.path());
        let (mut lines, mut start) = (Vec::new(), 0);
        while start < count * STRIDE {
            let (mut part, whole) = disassemble(chip, &object, start);
            // LLVM 22 crashes on some invalid words, perhaps within a line. Go on past them.
            part.pop();
            start = (part.last().map_or(start, |line| line.address) / STRIDE + 50) * STRIDE;
            lines.append(&mut part);
            if whole {
                break;
            }
        }
        lines.retain(|line| line.address % STRIDE == 0 && !is_llvms_own(chip, line));
        check_all(chip, &lines, 500);
    }
}
