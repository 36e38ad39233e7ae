//! Effects of assembled instructions, and of random ones against LLVM's disassembly of them.

use super::measure::{Disassembled, disassemble, first_operand_is_read, llvm_mc, registers};
use super::*;
use crate::target::Target;

fn effects(target: &str, lanes: u32, source: &[&str]) -> Vec<Effect> {
    let target = Target::from_name(target).unwrap();
    let instructions = llvm_mc(target, &[], &source.join("\n"));
    assert_eq!(instructions.len(), source.len(), "{target}: {source:?}");
    let effect = |bytes: &[u8]| Effect::of(target.family, lanes, bytes).unwrap();
    instructions
        .iter()
        .map(|each| effect(&each.bytes))
        .collect()
}

fn written(effect: &Effect) -> String {
    let scalars = effect.scalars().map(|scalar| format!("s{}", scalar.0));
    let vectors = effect.vectors().map(|vector| vector.register().to_string());
    scalars.chain(vectors).collect::<Vec<_>>().join(" ")
}

#[test]
fn implicit_and_second_destinations_count() {
    let gfx90a = [
        ("v_mad_u64_u32 v[2:3], s[4:5], v1, v0, 1", "s4 s5 v2 v3"),
        ("v_add_co_u32 v1, vcc, v2, v3", "s106 s107 v1"),
        ("v_cmpx_eq_u32 vcc, v0, v1", "s106 s107 s126 s127"),
        ("v_cmp_eq_u32_sdwa s[8:9], v0, v1 src0_sel:BYTE_0", "s8 s9"),
        ("v_swap_b32 v4, v9", "v4 v9"),
        ("global_atomic_add v[0:1], v2, off", ""),
        ("global_atomic_add v7, v[0:1], v2, off glc", "v7"),
        ("ds_write_b32 v1, v2", ""),
        ("ds_read_b64 a[2:3], v1", "a2 a3"),
        ("s_cmpk_eq_u32 s33, 4", ""),
    ];
    let gfx1100 = [
        ("v_dual_mov_b32 v4, v1 :: v_dual_mov_b32 v9, v2", "v4 v9"),
        ("v_cmpx_eq_u32 v0, v1", "s126"),
        ("v_add_co_u32 v1, null, v2, v3", "v1"),
        ("v_cvt_f16_f32 v40.h, v1", "v40"),
    ];
    let gfx1250 = [
        (
            "v_dual_fma_f32 v4, v1, v2, v3 :: v_dual_mov_b32 v8, v6",
            "v4 v8",
        ),
        (
            "v_dual_add_f64 v[4:5], v[0:1], v[2:3] :: v_dual_mov_b32 v8, v6",
            "v4 v5 v8",
        ),
        ("v_mad_nc_u64_u32 v[2:3], v0, v1, 1", "v2 v3"),
        ("s_add_nc_u64 s[4:5], s[4:5], 0x123456789", "s4 s5"),
    ];
    let switch = &effects("gfx1250", 32, &["s_set_vgpr_msb 1"])[0];
    assert_eq!(switch.vectors().count(), 256);
    for (target, lanes, cases) in [
        ("gfx90a", 64, &gfx90a[..]),
        ("gfx1100", 32, &gfx1100),
        ("gfx1250", 32, &gfx1250),
    ] {
        let (source, expected): (Vec<_>, Vec<_>) = cases.iter().copied().unzip();
        let found: Vec<_> = effects(target, lanes, &source)
            .iter()
            .map(written)
            .collect();
        assert_eq!(found, expected);
    }
}

#[test]
fn spills_are_recognised_on_every_family() {
    let buffer = ["buffer_store_dword v41, off, s[0:3], s33 offset:12"];
    for (target, source) in [
        ("gfx906", buffer),
        ("gfx90a", buffer),
        ("gfx1030", buffer),
        ("gfx942", ["scratch_store_dword off, v41, s33 offset:12"]),
        ("gfx1100", ["scratch_store_b32 off, v41, s33 offset:12"]),
        ("gfx1201", ["scratch_store_b32 off, v41, s33 offset:12"]),
        ("gfx1250", ["scratch_store_b32 off, v41, s33 offset:12"]),
    ] {
        let spill = Spill {
            first: Vector(41),
            count: 1,
            base: Source::Register(ScalarOperand(33)),
            offset: 12,
        };
        let operation = effects(target, 64, &source)[0].operation;
        assert_eq!(operation, Some(Operation::Store(spill)), "{target}");
    }
}

#[test]
fn only_constant_masks_override_exec() {
    let source = [
        "s_or_saveexec_b64 s[4:5], -1",
        "s_xor_saveexec_b64 s[4:5], -1",
        "s_mov_b64 exec, -1",
        "s_or_saveexec_b64 s[4:5], s[4:5]",
        "s_mov_b64 exec, s[4:5]",
    ];
    let effects = effects("gfx90a", 64, &source);
    assert!(effects.iter().all(Effect::writes_exec));
    let overrides: Vec<_> = effects.iter().map(Effect::overrides_exec).collect();
    assert_eq!(overrides, [true, true, true, false, false]);
}

/// The registers that a valid compute instruction's text shows it to write.
fn destination(instruction: &Disassembled) -> Option<(char, u32, u32)> {
    let name = instruction.mnemonic.as_str();
    let text = format!("{name} {}", instruction.operands.join(" "));
    let has = |parts: &[&str]| parts.iter().any(|part| text.contains(part));
    let produces =
        name.starts_with("v_") || name.starts_with("s_") || has(&["load", "read", "_rtn"]);
    let only_reads = [
        "s_cmp", "s_bitcmp", "s_set", "s_rfe", "v_cmpx", "prefetch", "barrier", "lds",
    ];
    // LLVM takes gfx9's encoding of v_fma_mix on every generation.
    let graphics_or_invalid = ["v_interp", "param", "direct", "gds", "/*", "v_fma_mix"];
    registers(&instruction.operands[0])
        .filter(|(_, first, count)| first + count <= 256)
        .filter(|_| produces && !first_operand_is_read(name))
        .filter(|_| !has(&only_reads) && !has(&graphics_or_invalid))
}

#[test]
fn random_instructions_write_the_destination_that_llvm_prints() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut missed = Vec::new();
    for target in Target::chips().filter(|chip| wavestub_harness::has_compiler(chip.name)) {
        // Sparse words pass more often, as reserved bits must be zero.
        let candidates: Vec<_> = (0..4000)
            .map(|_| {
                let mut sparse = || random.u32(..) & random.u32(..) & random.u32(..);
                let words = [sparse() & 0x7fff, sparse(), sparse()];
                [words[0] | random.u32(..) << 15, words[1], words[2]]
            })
            .collect();
        let mut checked = 0;
        for instruction in disassemble(target, &candidates) {
            let name = &instruction.mnemonic;
            let lanes = if target.family.has_wave32() { 32 } else { 64 };
            let Some((file, first, count)) = destination(&instruction) else {
                continue;
            };
            let effect = Effect::of(target.family, lanes, &instruction.bytes).unwrap();
            let written = written(&effect);
            for register in (first..first + count).map(|number| format!("{file}{number}")) {
                if !written.split(' ').any(|each| each == register) {
                    missed.push(format!(
                        "{target}: {name} {:?}: {written}",
                        instruction.operands
                    ));
                }
            }
            checked += 1;
        }
        assert!(checked > 1000, "{target}: only {checked} were valid");
    }
    missed.dedup();
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}
