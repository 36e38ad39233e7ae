//! Expressions on a wave with no code object. Variables are tested through real kernels.

use std::fmt::Write;
use std::process::Command;

use wavestub_arch::{AddressSpace, Family, Register, Target};
use wavestub_harness::run;

use super::{Expression, Value};
use crate::symbols::small_float::Format;
use crate::symbols::{AccessError, Catalog, Frame, Launch, WaveState};

/// The second wave of workgroup (2, 1, 0). Each word of a register holds ten times its index.
struct Wave;

impl WaveState for Wave {
    fn family(&self) -> &'static Family {
        Target::from_name("gfx90a").unwrap().family
    }

    fn lanes(&self) -> u32 {
        64
    }

    fn launch(&self) -> Option<Launch> {
        Some(Launch {
            kernel_entry: 0,
            kernarg: 0,
            grid_size: [200, 4, 1],
            workgroup_size: [50, 2, 1],
            workgroup: [2, 1, 0],
            wave_in_group: 1,
        })
    }

    fn resolve(&self, _: u32, generic: u64) -> Result<(AddressSpace, u64), AccessError> {
        Ok((AddressSpace::Global, generic))
    }

    fn read_register(&self, _: Register, at: usize, bytes: &mut [u8]) -> Result<(), AccessError> {
        bytes.copy_from_slice(&(at as u32 / 4 * 10).to_le_bytes());
        Ok(())
    }

    fn read_memory(
        &self,
        _: AddressSpace,
        _: u32,
        _: u64,
        _: &mut [u8],
    ) -> Result<(), AccessError> {
        Err(AccessError::Wave("no memory".into()))
    }
}

fn evaluate(text: &str, lane: u32) -> Result<Value, String> {
    let expression = Expression::parse(text).map_err(|error| error.to_string())?;
    let (catalog, frame) = (
        Catalog::default(),
        Frame {
            pc: 0,
            base: None,
            exec: None,
            homes: None,
        },
    );
    let value = expression.bind(&catalog, 0, 0).and_then(|bound| {
        bound.value(&crate::symbols::Scope {
            wave: &Wave,
            frame: &frame,
            lane,
        })
    });
    value.map_err(|error| error.to_string())
}

#[test]
fn built_in_names_follow_the_lane() {
    for (text, value) in [
        ("threadIdx", "{x = 17, y = 1, z = 0}"),
        ("blockIdx.x * blockDim.x + threadIdx.x", "117"),
        ("gridDim", "{x = 4, y = 2, z = 1}"),
        ("threadIdx.x - 18 > 0", "true"),
        ("$lane + warpSize", "67"),
        ("$v7", "30"),
        (
            "isnan(0.0f / 0) && isinf(1e39f) && !isfinite(1 / 0.0) && fabs(-.5) == 5e-1",
            "true",
        ),
        ("0 && 1 / 0", "false"),
        ("0xe+'a'", "111"),
    ] {
        assert_eq!(evaluate(text, 3).unwrap().to_string(), value, "{text}");
    }
    assert_eq!(
        evaluate("threadIdx.x", 36).unwrap_err(),
        "lane 36 has no work-item"
    );
}

#[test]
fn errors_name_their_cause() {
    for (text, error) in [
        ("", "expected a value at the end"),
        ("i = 3", "expected an operator at `= 3`"),
        ("(1", "expected `)`"),
        (
            "18446744073709551616",
            "`18446744073709551616` is not a number",
        ),
        ("system(1)", "no function `system`"),
        ("0 && missing", "no variable `missing`"),
        ("threadIdx.w", "no member `w`"),
        ("threadIdx == 1", "one of .x, .y and .z"),
        ("1 % 0", "division by zero"),
        ("1 << 32", "a shift by 32"),
        ("1.5 & 1", "needs an integer"),
        (&"(".repeat(500), "nests deeper than the limit of 64"),
        (
            &("1+".repeat(500) + "1"),
            "nests deeper than the limit of 64",
        ),
        (&"1".repeat(1025), "the limit is 1024"),
    ] {
        let found = evaluate(text, 0).unwrap_err();
        assert!(found.contains(error), "{text}: {found}");
    }
}

#[test]
fn halves_convert_exactly() {
    for (bits, value) in [
        (0x3c00, 1.0),
        (0xc100, -2.5),
        (0x7bff, 65504.0),
        (1, 5.9604645e-8),
    ] {
        assert_eq!(Format::HALF.value(bits), value);
    }
    assert!(Format::HALF.value(0x7e00).is_nan());
}

#[test]
fn json_keeps_what_it_has_no_number_for() {
    let parts = vec![
        Value::Float(0.1),
        Value::Double(f64::NAN),
        Value::Integer(u64::MAX.into()),
    ];
    let value = Value::Record(vec![("a\"b".into(), Value::Array(parts))]);
    assert_eq!(
        serde_json::to_string(&value).unwrap(),
        r#"{"a\"b":[0.1,"NaN",18446744073709551615]}"#
    );
}

fn random_expression(random: &mut fastrand::Rng, depth: u32) -> String {
    const LEAVES: [&str; 14] = [
        "0",
        "1",
        "3",
        "017",
        "200u",
        "2147483647",
        "2147483648",
        "0x80000000",
        "5l",
        "9ul",
        "0xffffffffffffffff",
        "0.1f",
        "2.5",
        "16777217",
    ];
    const PREFIXES: [&str; 7] = [
        "-",
        "~",
        "!",
        "(float)",
        "(double)",
        "(unsigned char)~",
        "(short)~",
    ];
    const INFIXES: &str = "|| && | ^ & == != < <= > >= << >> + - * / %";
    let (shape, pick) = (random.u8(..8), random.usize(..));
    let mut part = || random_expression(random, depth - 1);
    match shape {
        _ if depth == 0 => LEAVES[pick % LEAVES.len()].into(),
        0 => format!("{} ({})", PREFIXES[pick % PREFIXES.len()], part()),
        1 | 2 => format!("({})", part()),
        _ => format!(
            "{} {} {}",
            part(),
            INFIXES.split(' ').nth(pick % 18).unwrap(),
            part()
        ),
    }
}

#[test]
fn arithmetic_agrees_with_a_c_compiler() {
    let mut random = fastrand::Rng::with_seed(1);
    let texts = (0..3000).map(|round| random_expression(&mut random, 1 + round % 3));
    // C finds a type error even in an operand that it does not evaluate.
    let may_hide_one =
        |text: &str| (text.contains("||") || text.contains("&&")) && text.contains(['.', '(']);
    let cases: Vec<_> = texts
        .filter(|text| !may_hide_one(text))
        .filter_map(|text| Some((evaluate(&text, 0).ok()?, text)))
        .collect();
    assert!(cases.len() > 1500, "{}", cases.len());
    let mut source = String::from("#include <stdio.h>\nint main() {\n");
    for (value, text) in &cases {
        let wanted = match value {
            Value::Integer(n) => format!("(__int128){}ul * {}", n.unsigned_abs(), n.signum()),
            Value::Float(x) => format!("{:?}", f64::from(*x)),
            other => other.to_string().replace("true", "1").replace("false", "0"),
        };
        let wanted = wanted.replace("inf", "__builtin_inf()");
        let differs = match wanted.as_str() {
            "NaN" => format!("({text}) == ({text})"),
            _ => format!("({text}) != {wanted}"),
        };
        writeln!(source, "if ({differs}) puts(\"{text} is not {value}\");").unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("arithmetic.c");
    std::fs::write(&path, source + "}").unwrap();
    let program = path.with_extension("");
    let flags = ["-Wno-everything", "-fwrapv", "-ffp-contract=off", "-o"];
    run(Command::new("clang-22").args(flags).arg(&program).arg(path)).success();
    assert_eq!(run(&Command::new(program)).success(), "");
}

#[test]
fn no_text_panics() {
    let tokens: Vec<_> = "( ) [ ] . -> - * & ! << / % == && ' é \0 0 0x 1e+ 9u .5f $ $v0 :: x \
        threadIdx isnan (long) (float) 0x8000000000000000"
        .split(' ')
        .collect();
    let mut random = fastrand::Rng::with_seed(2);
    let texts = (0..30_000).map(|_| {
        (0..random.usize(1..7))
            .map(|_| *random.choice(&tokens).unwrap())
            .collect::<String>()
    });
    assert!(texts.filter(|text| evaluate(text, 0).is_ok()).count() > 500);
}
