//! Offsets in generated kernels, against the addresses that their code stores.

use std::collections::HashMap;
use std::fmt::Write;

use wavestub_harness::{Sample, long};

use super::*;
use crate::symbols::unwind::rig::Rig;

const TYPES: [&str; 5] = ["char", "short", "int", "double", "Pair"];
const LENGTHS: [&str; 8] = ["", "", "[3]", "[8]", "[17]", "[64]", "[64]", "[100]"];

/// A program whose kernels write the address of variable `vN` to `out[N]`.
fn program(random: &mut fastrand::Rng, kernels: usize) -> String {
    let mut text = "#include <hip/hip_runtime.h>\nstruct Pair { int a; double b; };\n".to_owned();
    let mut count = 0;
    let mut variable = |random: &mut fastrand::Rng| {
        let (ty, length) = (
            TYPES[random.usize(..TYPES.len())],
            LENGTHS[random.usize(..LENGTHS.len())],
        );
        count += 1;
        let declaration = format!("__shared__ {ty} v{count}{length};");
        (
            declaration,
            format!("out[{count}] = (unsigned long)&v{count} + 1;"),
        )
    };
    let (declaration, global) = variable(random);
    writeln!(text, "{declaration}").unwrap();
    for kernel in 0..kernels {
        let (declaration, report) = variable(random);
        let inlining = if random.bool() {
            "noinline"
        } else {
            "always_inline"
        };
        writeln!(
            text,
            "__device__ __attribute__(({inlining})) void f{kernel}(unsigned *out) {{"
        )
        .unwrap();
        writeln!(text, "{declaration} {report} }}").unwrap();
        writeln!(
            text,
            "extern \"C\" __global__ void k{kernel}(unsigned *out) {{"
        )
        .unwrap();
        for _ in 0..random.usize(1..5) {
            let (declaration, report) = variable(random);
            writeln!(text, "{declaration} {report}").unwrap();
        }
        let uses = [
            format!("f{kernel}(out);"),
            "f0(out);".into(),
            global.clone(),
        ];
        uses.iter()
            .filter(|_| random.u8(..3) == 0)
            .for_each(|each| text.push_str(each));
        text.push_str("}\n");
    }
    text
}

/// Checks every variable that a kernel of `source` reports, and counts the right and the uncertain.
fn check(source: &str, level: &str) -> (usize, usize) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shared.hip");
    std::fs::write(&path, source).unwrap();
    let mut rig = Rig::load(Sample::new(&path).flags([level]));
    let object = rig.object();
    let variables: HashMap<_, _> = (object.debug_info().unwrap().entries())
        .filter(|entry| entry.is_variable())
        .filter_map(|entry| Some((entry.name()?.strip_prefix('v')?.parse().ok()?, entry)))
        .collect();
    let (mut right, mut uncertain) = (0, 0);
    for kernel in object.functions().iter().filter(|symbol| symbol.is_kernel) {
        rig.start(&kernel.name);
        while rig.step() {}
        for (&number, &variable) in &variables {
            match (
                rig.output(number).checked_sub(1),
                offset(&object, kernel, variable),
            ) {
                (None, _) => {}
                (Some(_), None) => uncertain += 1,
                (truth, found) => {
                    assert_eq!(
                        found, truth,
                        "v{number} of {} at {level}:\n{source}",
                        kernel.name
                    );
                    right += 1;
                }
            }
        }
    }
    (right, uncertain)
}

#[test]
fn the_variables_of_ordinary_kernels_are_all_placed() {
    let source = r#"
        #include <hip/hip_runtime.h>
        #define REPORT(n) out[n] = (unsigned long)&v##n + 1
        __shared__ int v1[40];
        extern __shared__ double dynamic[];
        __device__ __attribute__((noinline)) void helper(unsigned *out) {
            __shared__ char v2[100];
            REPORT(2);
        }
        extern "C" __global__ void twins(unsigned *out) {
            __shared__ float v4[16][16], v3[16][16];
            __shared__ int v5;
            REPORT(3), REPORT(4), REPORT(5), out[0] = threadIdx.x + (unsigned long)dynamic;
        }
        extern "C" __global__ void mixed(unsigned *out) {
            __shared__ double v6[33];
            REPORT(1), REPORT(6), helper(out);
        }"#;
    for level in ["-O0", "-O2"] {
        assert_eq!(check(source, level), (6, 0), "{level}");
    }
}

#[test]
fn an_offset_is_right_or_not_given() {
    let (mut right, mut uncertain) = (0, 0);
    for seed in 0..if long() { 20 } else { 1 } {
        let source = program(&mut fastrand::Rng::with_seed(seed), 24 >> (seed % 4));
        for level in ["-O0", "-O2"] {
            let counts = check(&source, level);
            (right, uncertain) = (right + counts.0, uncertain + counts.1);
        }
    }
    println!("{right} right, {uncertain} uncertain");
    assert!(right > uncertain);
}
