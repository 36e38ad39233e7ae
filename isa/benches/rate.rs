//! Prints how fast one thread runs each kind of instruction, with every lane active.

#[path = "../tests/waves/bench.rs"]
mod bench;

use std::time::{Duration, Instant};

use bench::Bench;
use wavestub_isa::Yield;

/// v1 and v[2:3] address a word for each lane, v4 one for each 16 lanes, and v[6:7] private memory.
const SET_UP: &str = "v_lshlrev_b32 v1, 2, v0; v_add_nc_u32 v2, 0x1000, v1; v_and_b32 v4, 0xc0, v1
    v_mov_b32 v7, 0x20000; v_mov_b32 v8, 1.0; v_cvt_f32_u32 v9, v0";

const KINDS: [(&str, &str, &str); 17] = [
    ("wait", "gfx90a", "s_waitcnt 0"),
    ("scalar add", "gfx90a", "s_add_u32 s0, s0, 3"),
    ("lane write", "gfx90a", "v_writelane_b32 v10, s0, 3"),
    ("move from a scalar", "gfx90a", "v_mov_b32 v10, s0"),
    ("float fma", "gfx90a", "v_fma_f32 v10, v8, v9, v8"),
    ("float fma, wave32", "gfx1100", "v_fma_f32 v10, v8, v9, v8"),
    ("float max", "gfx90a", "v_max_f32 v10, v8, v9"),
    (
        "add with carry",
        "gfx90a",
        "v_addc_co_u32 v10, vcc, v0, v1, vcc",
    ),
    ("compare", "gfx90a", "v_cmp_lt_u32 vcc, 9, v0"),
    (
        "division step",
        "gfx90a",
        "v_div_scale_f32 v10, vcc, v8, v8, v8",
    ),
    ("half add", "gfx90a", "v_add_f16 v10, v0, v1"),
    (
        "global load",
        "gfx90a",
        "global_load_dword v10, v[2:3], off",
    ),
    ("LDS broadcast", "gfx90a", "ds_read_b32 v10, v4"),
    (
        "LDS 16-byte broadcast",
        "gfx90a",
        "ds_read_b128 v[10:13], v4",
    ),
    (
        "private load, flat",
        "gfx90a",
        "flat_load_dwordx2 v[10:11], v[6:7]",
    ),
    ("private store", "gfx942", "scratch_store_dword off, v0, s4"),
    (
        "private store, wave32",
        "gfx1100",
        "scratch_store_b32 off, v0, s4",
    ),
];

fn main() {
    const BUDGET: u32 = 2_000;
    let wanted = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .unwrap_or_default();
    for (kind, target, instruction) in KINDS.into_iter().filter(|row| row.0.contains(&wanted)) {
        let set_up = if target.starts_with("gfx9") {
            SET_UP.replace("_nc", "")
        } else {
            SET_UP.into()
        };
        let source = format!("{set_up}; again:; .rept 50; {instruction}; .endr; s_branch again");
        let mut bench = Bench::with(target, &source);
        bench.wave.set_flat_scratch(0x4000);
        let mut best = Duration::MAX;
        for _ in 0..100 {
            let start = Instant::now();
            assert_eq!(bench.run(BUDGET), Yield::Budget);
            best = best.min(start.elapsed());
        }
        let rate = f64::from(BUDGET) / best.as_secs_f64() / 1e6;
        println!("{kind:24}{rate:6.0} million wave instructions a second");
    }
}
