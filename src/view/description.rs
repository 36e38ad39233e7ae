//! The target description: x86-64's registers, the focus lane, then the amdgcn registers.
//!
//! Register numbers never change. The gap before [`LANE`] is for x86 registers yet to come.

use std::fmt::Write;
use std::ops::Range;

use wavestub_arch::{Register, Target, xml};

use super::Client;
use crate::host::Avx512Register;

pub const RSP: usize = 7;
pub const RIP: usize = 16;
/// rbx, rbp, rsp, r12 and rip: all that a wave's frames and variables are found from.
pub const FRAME_REGISTERS: [usize; 5] = [1, 6, RSP, 12, RIP];
/// Those before it are in the `g` packet.
const FIRST_AVX512: usize = 76;
const LANE: usize = 255;
const FIRST_WAVE_REGISTER: usize = 256;

/// What a register number stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slot {
    /// These bytes of the `g` packet.
    Host(Range<usize>),
    Avx512(Avx512Register),
    Lane,
    Wave(Register),
}

impl Slot {
    pub fn from_number(number: usize) -> Option<Self> {
        if let Some(number) = number.checked_sub(FIRST_WAVE_REGISTER) {
            return Register::from_number(number.try_into().ok()?).map(Self::Wave);
        }
        if number == LANE {
            return Some(Self::Lane);
        }
        if let Some(index) = number.checked_sub(FIRST_AVX512) {
            return Avx512Register::nth(index).map(Self::Avx512);
        }
        let runs = HOST_FEATURES.iter().flat_map(|feature| feature.runs);
        let mut sizes = runs.flat_map(|run| run.names.split(' ').map(|_| run.bits / 8));
        let start = sizes.by_ref().take(number).sum();
        sizes.next().map(|size| Self::Host(start..start + size))
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Host(bytes) => bytes.len(),
            Self::Avx512(register) => register.size(),
            Self::Lane => 4,
            Self::Wave(register) => register.size(),
        }
    }
}

/// Registers of one type that follow each other.
struct Run {
    names: &'static str,
    bits: usize,
    kind: &'static str,
    group: &'static str,
}

struct Feature {
    name: &'static str,
    types: &'static str,
    runs: &'static [Run],
}

const fn run(names: &'static str, bits: usize, kind: &'static str, group: &'static str) -> Run {
    Run {
        names,
        bits,
        kind,
        group,
    }
}

/// The features that gdb requires of an x86-64 Linux target, in the order of the `g` packet.
const HOST_FEATURES: [Feature; 5] = [
    Feature {
        name: "core",
        types: include_str!("x86/eflags.xml"),
        runs: &[
            run("rax rbx rcx rdx rsi rdi", 64, "int64", "general"),
            run("rbp rsp", 64, "data_ptr", "general"),
            run("r8 r9 r10 r11 r12 r13 r14 r15", 64, "int64", "general"),
            run("rip", 64, "code_ptr", "general"),
            run("eflags", 32, "i386_eflags", "general"),
            run("cs ss ds es fs gs", 32, "int32", "general"),
            run("st0 st1 st2 st3 st4 st5 st6 st7", 80, "i387_ext", "float"),
            run(
                "fctrl fstat ftag fiseg fioff foseg fooff fop",
                32,
                "int",
                "float",
            ),
        ],
    },
    Feature {
        name: "sse",
        types: include_str!("x86/vec128.xml"),
        runs: &[
            run(
                "xmm0 xmm1 xmm2 xmm3 xmm4 xmm5 xmm6 xmm7",
                128,
                "vec128",
                "vector",
            ),
            run(
                "xmm8 xmm9 xmm10 xmm11 xmm12 xmm13 xmm14 xmm15",
                128,
                "vec128",
                "vector",
            ),
            run("mxcsr", 32, "int", "vector"),
        ],
    },
    Feature {
        name: "linux",
        types: "",
        runs: &[run("orig_rax", 64, "int", "system")],
    },
    Feature {
        name: "segments",
        types: "",
        runs: &[run("fs_base gs_base", 64, "int", "general")],
    },
    Feature {
        name: "avx",
        types: "",
        runs: &[
            run(
                "ymm0h ymm1h ymm2h ymm3h ymm4h ymm5h ymm6h ymm7h",
                128,
                "uint128",
                "vector",
            ),
            run(
                "ymm8h ymm9h ymm10h ymm11h ymm12h ymm13h ymm14h ymm15h",
                128,
                "uint128",
                "vector",
            ),
        ],
    },
];

/// The description for a node with GPUs of these targets, or with none.
pub fn describe(targets: &[&'static Target], has_avx512: bool, client: Client) -> String {
    let mut text = String::from(
        "<?xml version=\"1.0\"?>\n<!DOCTYPE target SYSTEM \"gdb-target.dtd\">\n<target version=\"1.0\">\n\
         <architecture>i386:x86-64</architecture>\n<osabi>GNU/Linux</osabi>\n",
    );
    let mut number = 0;
    for Feature { name, types, runs } in &HOST_FEATURES {
        let _ = write!(text, "<feature name=\"org.gnu.gdb.i386.{name}\">\n{types}");
        for run in *runs {
            for name in run.names.split(' ') {
                put_register(&mut text, name, number, run);
                number += 1;
            }
        }
        text.push_str("</feature>\n");
    }
    debug_assert_eq!(number, FIRST_AVX512);
    if has_avx512 {
        text.push_str("<feature name=\"org.gnu.gdb.i386.avx512\">\n");
        text.push_str(include_str!("x86/vec128.xml"));
        text.push_str("<vector id=\"v2ui128\" type=\"uint128\" count=\"2\"/>\n");
        for (register, number) in (0..).map_while(Avx512Register::nth).zip(FIRST_AVX512..) {
            let name = register.name();
            let kind = match register.size() {
                8 => "uint64",
                16 if name.starts_with('x') => "vec128",
                16 => "uint128",
                _ => "v2ui128",
            };
            put_register(
                &mut text,
                &name,
                number,
                &run("", 8 * register.size(), kind, "vector"),
            );
        }
        text.push_str("</feature>\n");
    }
    if !targets.is_empty() {
        text.push_str("<feature name=\"wavestub.focus\">\n");
        put_register(&mut text, "lane", LANE, &run("", 32, "uint32", "wave"));
        text.push_str("</feature>\n");
        text.push_str(&match client {
            Client::Gdb => xml::short_features(targets, FIRST_WAVE_REGISTER as _),
            Client::Lldb => xml::features(targets, FIRST_WAVE_REGISTER as _),
        });
    }
    text + "</target>\n"
}

fn put_register(
    text: &mut String,
    name: &str,
    number: usize,
    Run {
        bits, kind, group, ..
    }: &Run,
) {
    // lldb finds thread-local variables through the register that has this role.
    let role = if name == "fs_base" {
        r#" generic="tp""#
    } else {
        ""
    };
    let _ = writeln!(
        text,
        r#"<reg name="{name}" bitsize="{bits}" type="{kind}" regnum="{number}" group="{group}"{role}/>"#
    );
}
