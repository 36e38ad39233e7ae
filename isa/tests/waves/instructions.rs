//! Instructions that compiled programs seldom reach, with results worked out from the ISA manuals.

use wavestub_isa::Yield;

use crate::bench::Bench;

/// Runs `source` to its end, and compares each lane of v1.
#[track_caller]
fn v1_after(target: &str, source: &str, wanted: impl Fn(u32) -> u32) {
    let mut bench = Bench::with(target, source);
    assert_eq!(bench.run(999), Yield::End, "{source}");
    let lanes = bench.wave.size().lanes();
    let wanted: Vec<_> = (0..lanes as u32).map(wanted).collect();
    assert_eq!(bench.wave.vgprs[1][..lanes], wanted, "{source}");
}

#[test]
fn dpp_obeys_its_masks_and_bounds() {
    let broadcast = "v_mov_b32 v1, 99; v_mov_b32_dpp v1, v0 row_bcast:15 row_mask:0xa";
    v1_after("gfx90a", broadcast, |lane| {
        [99, 15, 99, 47][lane as usize / 16]
    });
    let shift = "v_mov_b32 v1, 99; v_add_u32_dpp v1, v0, v0 wave_shr:1 bound_ctrl:1";
    v1_after("gfx90a", shift, |lane| lane + lane.saturating_sub(1));
    v1_after(
        "gfx1030",
        "v_mov_b32_dpp v1, v0 dpp8:[7,6,5,4,3,2,1,0]",
        |lane| lane ^ 7,
    );
    v1_after(
        "gfx1100",
        "v_add3_u32_e64_dpp v1, v0, v0, v0 row_xmask:1",
        |lane| (lane ^ 1) + 2 * lane,
    );
}

#[test]
fn lanes_are_permuted_and_swapped() {
    let across = "s_mov_b32 s0, 0x76543210; v_permlanex16_b32 v1, v0, s0, 0";
    v1_after("gfx1030", across, |lane| {
        (lane & 16 ^ 16) + if lane % 16 < 8 { lane % 8 } else { 0 }
    });
    let push = "v_lshlrev_b32 v2, 2, v0; ds_permute_b32 v1, v2, v0 offset:4";
    v1_after("gfx90a", push, |lane| (lane + 63) % 64);
    v1_after(
        "gfx90a",
        "ds_swizzle_b32 v1, v0 offset:swizzle(QUAD_PERM,1,1,2,0)",
        |lane| lane & !3 | [1, 1, 2, 0][lane as usize % 4],
    );
    let swap = "v_mov_b32 v1, 99; v_permlane32_swap_b32 v1, v0";
    v1_after(
        "gfx950",
        swap,
        |lane| if lane < 32 { 99 } else { lane - 32 },
    );
}

#[test]
fn a_16_bit_result_treats_the_other_half_as_its_generation_does() {
    v1_after("gfx90a", "v_mov_b32 v1, -1; v_add_u16 v1, 1, v0", |lane| {
        lane + 1
    });
    v1_after(
        "gfx90a",
        "v_mov_b32 v1, -1; v_mad_u16 v1, v0, 2, 1",
        |lane| 0xffff_0001 + 2 * lane,
    );
    v1_after(
        "gfx1030",
        "v_mov_b32 v1, -1; v_add_nc_u16 v1, 1, v0",
        |lane| 0xffff_0001 + lane,
    );
    v1_after("gfx1100", "v_mov_b32 v1, 7; v_mov_b16 v1.h, v0.l", |lane| {
        lane << 16 | 7
    });
    let sdwa = "v_sub_u32_sdwa v1, 0, v0 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT";
    v1_after("gfx90a", sdwa, |lane| lane.wrapping_neg() << 8);
}

#[test]
fn both_halves_of_a_dual_instruction_read_before_either_writes() {
    v1_after(
        "gfx1100",
        "v_dual_mov_b32 v0, 5 :: v_dual_add_nc_u32 v1, 0x100, v0",
        |lane| lane + 0x100,
    );
}

#[test]
fn output_modifiers_and_the_denormal_mode_apply() {
    v1_after(
        "gfx90a",
        "v_cvt_f32_u32 v2, v0; v_add_f32 v1, v2, -1.0 clamp div:2",
        |lane| ((lane as f32 - 1.0) / 2.0).clamp(0.0, 1.0).to_bits(),
    );
    v1_after("gfx1030", "v_add_f32 v1, v0, v0", |lane| 2 * lane);
    v1_after("gfx1030", "s_denorm_mode 12; v_add_f32 v1, v0, v0", |_| 0);
    v1_after(
        "gfx90a",
        "v_mov_b32 v2, 0x7f000000; v_cvt_pkrtz_f16_f32 v1, v2, -0.5",
        |_| 0xb800_7bff,
    );
}

#[test]
fn a_buffer_gives_zero_beyond_its_records() {
    let source = "s_mov_b32 s0, 0x1000; s_mov_b32 s2, 40; v_lshlrev_b32 v2, 2, v0; v_add_u32 v3, 1, v0
        global_store_dword v2, v3, s[0:1]; v_mov_b32 v1, 99; buffer_load_dword v1, v2, s[0:3], 0 offen";
    v1_after(
        "gfx90a",
        source,
        |lane| if lane < 10 { lane + 1 } else { 0 },
    );
}

#[test]
fn private_words_of_all_lanes_are_interleaved() {
    let source = "s_mov_b32 flat_scratch_lo, 0x1000; v_mov_b32 v1, 7; s_mov_b32 s0, 8
        scratch_store_dwordx2 off, v[0:1], s0
        s_mov_b32 s0, 0x1200; v_lshlrev_b32 v2, 2, v0; global_load_dword v1, v2, s[0:1]
        global_load_dword v2, v2, s[0:1] offset:256; v_lshl_or_b32 v1, v2, 8, v1";
    v1_after("gfx90a", source, |lane| 0x700 | lane);
}

#[test]
fn a_truth_table_is_read_from_the_modifier_fields() {
    v1_after(
        "gfx950",
        "v_bitop3_b32 v1, v0, 12, 10 bitop3:0xd2",
        |lane| lane ^ (!12 & 10),
    );
}

#[test]
fn each_block_of_an_mfma_multiplies_its_own_lanes() {
    let source = "v_cvt_f32_u32 v2, v0; v_mfma_f32_4x4x1f32 a[0:3], v2, v2, 1.0
        v_accvgpr_read_b32 v1, a3; v_cvt_u32_f32 v1, v1";
    v1_after("gfx90a", source, |lane| (lane | 3) * lane + 1);
    let source =
        "v_cvt_f32_u32 v2, v0; v_mfma_f32_32x32x2_f32 v[16:31], v2, v2, 0; v_cvt_u32_f32 v1, v21";
    v1_after("gfx942", source, |lane| {
        let (row, column) = (9 + 4 * (lane / 32), lane % 32);
        row * column + (row + 32) * (column + 32)
    });
}

#[test]
fn gfx1250_has_long_literals_and_pairs_of_three_sources() {
    let sum = "v_mov_b32 v1, 0; v_add_nc_u64 v[0:1], 0x7ffffffe0, v[0:1]; v_add_nc_u64 v[0:1], 16, v[0:1]";
    v1_after("gfx1250", sum, |lane| 7 + lane / 16);
    let product = "v_mov_b64 v[2:3], 0x500000000; v_mad_nc_i64_i32 v[0:1], v0, -1, v[2:3]";
    v1_after("gfx1250", product, |lane| 4 + u32::from(lane == 0));
    let fused = "v_cvt_f64_u32 v[2:3], v0; v_fmaak_f64 v[2:3], 2.0, v[2:3], 0x4014000000000001; v_cvt_u32_f64 v1, v[2:3]";
    v1_after("gfx1250", fused, |lane| 2 * lane + 5);
    let pair = "v_cvt_f32_u32 v2, v0; v_mov_b32 v3, 6; v_mov_b32 v4, 1.0
        v_dual_fma_f32 v5, -v2, v4, v4 :: v_dual_bitop2_b32 v6, v0, v3 bitop3:0x14
        v_cvt_i32_f32 v5, v5; v_lshl_add_u32 v1, v5, 8, v6";
    v1_after("gfx1250", pair, |lane| {
        (1u32.wrapping_sub(lane) << 8) + (lane ^ 6)
    });
}

#[test]
fn bytes_convert_in_each_gpus_own_8_bit_format() {
    // The same bits are 1 on gfx942, whose exponent has a larger bias, and 2 on gfx950.
    let widen = "v_mov_b32 v2, 0x4000; v_cvt_f32_fp8_sdwa v1, v2 src0_sel:BYTE_1";
    v1_after("gfx942", widen, |_| 1f32.to_bits());
    v1_after("gfx950", widen, |_| 2f32.to_bits());
    let pair = "v_mov_b32 v2, 0x7f01; v_cvt_pk_f32_bf8 v[0:1], v2";
    v1_after("gfx942", pair, |_| 57344f32.to_bits());
    // 17 lies midway between 16 and 18, and 256 is past gfx942's greatest, 240.
    let narrow = "v_mov_b32 v1, 7; v_mov_b32 v2, 0x41880000; v_mov_b32 v3, 0x43800000
        v_cvt_pk_fp8_f32 v1, v2, v3 op_sel:[0,0,1]";
    v1_after("gfx942", narrow, |_| 0x8060_0007);
    v1_after("gfx950", narrow, |_| 0x7858_0007);
    let stochastic = "v_mov_b32 v1, -1; v_mov_b32 v2, 0x41880000; v_lshlrev_b32 v3, 26, v0
        v_cvt_sr_fp8_f32 v1, v2, v3 op_sel:[0,0,1,0]";
    v1_after("gfx942", stochastic, |lane| {
        0xffff_60ff + ((lane / 32) << 8)
    });
}

#[test]
fn every_8_bit_float_survives_a_round_trip() {
    for target in ["gfx942", "gfx950"] {
        for format in ["fp8", "bf8"] {
            for first in [0, 60, 129, 188] {
                let source = format!(
                    "v_add_u32 v2, {first}, v0; v_cvt_f32_{format} v2, v2; v_mov_b32 v1, 0
                    v_cvt_pk_{format}_f32 v1, v2, 0"
                );
                v1_after(target, &source, |lane| first + lane);
            }
        }
    }
}

#[test]
fn an_mfma_reads_8_bit_and_shortened_floats() {
    // A's bytes are 1.5 as fp8, B's are 1 as bf8, and there are 32 products.
    let bytes =
        "v_mov_b32 v2, 0x44444444; v_mov_b32 v3, v2; v_mov_b32 v4, 0x40404040; v_mov_b32 v5, v4
        v_mfma_f32_16x16x32_fp8_bf8 v[0:3], v[2:3], v[4:5], 0";
    v1_after("gfx942", bytes, |_| 48f32.to_bits());
    let shortened = "v_mov_b32 v2, 0x3f801fff; v_mov_b32 v3, 2.0
        v_mfma_f32_16x16x8_xf32 v[0:3], v[2:3], v[2:3], 0";
    v1_after("gfx942", shortened, |_| 20f32.to_bits());
}

#[test]
fn a_buffer_loads_straight_into_lds() {
    let source = "s_mov_b32 s0, 0x1000; s_mov_b32 s2, 999; v_lshlrev_b32 v2, 2, v0; v_add_u32 v3, 1, v0
        global_store_dword v2, v3, s[0:1]; s_mov_b32 m0, 8; buffer_load_dword v2, s[0:3], 0 offen lds
        ds_read_b32 v1, v2 offset:8";
    v1_after("gfx90a", source, |lane| lane + 1);
}
