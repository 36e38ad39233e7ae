//! A program that has lldb print a float of 16 bits in decimal, which it cannot do by itself.
//!
//! From version 20 on, lldb runs the formatter bytecode in a module's `.lldbformatters` section.
//! That has integers, strings and a stack, and no loops. The program here has no branches either:
//! it keeps each result on the stack, and chooses by picking from there.

use gimli::write::{EndianVec, Writer};

use crate::symbols::small_float::Format;

pub const SECTION: &str = ".lldbformatters";

// From lldb's `FormatterBytecode.def`.
const PICK: u8 = 0x03;
const UINT: u8 = 0x20;
const STRING: u8 = 0x22;
const SELECTOR: u8 = 0x23;
const ADD: u8 = 0x30;
const MULTIPLY: u8 = 0x32;
const DIVIDE: u8 = 0x33;
const REMAINDER: u8 = 0x34;
const EQUAL: u8 = 0x50;
const LESS: u8 = 0x52;
const GREATER: u8 = 0x53;
const CALL: u8 = 0x60;
const CHILD_AT_INDEX: u8 = 0x11;
const VALUE_AS_UNSIGNED: u8 = 0x21;
const FORMAT: u8 = 0x50;
const SUMMARY: u8 = 0;
/// It applies through typedefs, not through pointers, and hides the members.
const FLAGS: u64 = 1 | 2 | 8;

/// The most digits before the point and after it, and the precision of the factors.
const WHOLE_DIGITS: u32 = 5;
const FRACTION_DIGITS: u32 = 9;
const UNIT: u64 = 10u64.pow(FRACTION_DIGITS);

/// The struct that the formatter is for.
pub fn type_name(format: Format) -> String {
    format!(
        "__wavestub_e{}m{}",
        format.exponent_bits, format.fraction_bits
    )
}

fn leb(value: u64) -> Vec<u8> {
    let mut bytes = EndianVec::new(gimli::LittleEndian);
    bytes.write_uleb128(value).expect("a vector has room");
    bytes.into_vec()
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&leb(bytes.len() as u64), bytes].concat()
}

/// Code that pushes one value.
#[derive(Clone)]
struct Term(Vec<u8>);

impl From<u64> for Term {
    fn from(value: u64) -> Self {
        Self([vec![UINT], leb(value)].concat())
    }
}

impl From<&Term> for Term {
    fn from(term: &Term) -> Self {
        term.clone()
    }
}

impl Term {
    fn text(text: &str) -> Self {
        Self([vec![STRING], counted(text.as_bytes())].concat())
    }

    fn with(&self, operator: u8, other: impl Into<Self>) -> Self {
        Self([&self.0[..], &other.into().0, &[operator]].concat())
    }

    /// The value that lies this far above the one at `start`, counting from the stack's bottom.
    fn index(&self, start: u64) -> Self {
        Self([self.with(ADD, start).0, vec![PICK]].concat())
    }

    fn call(&self, selector: u8) -> Self {
        Self([&self.0[..], &[SELECTOR, selector, CALL]].concat())
    }
}

struct Program {
    code: Vec<u8>,
    depth: u64,
}

impl Program {
    /// Gives the place of the first.
    fn table(&mut self, terms: impl IntoIterator<Item = Term>) -> u64 {
        let start = self.depth;
        for term in terms {
            self.code.extend(term.0);
            self.depth += 1;
        }
        start
    }

    fn keep(&mut self, term: Term) -> Term {
        Term::from(0).index(self.table([term]))
    }

    fn join(&mut self, texts: Vec<Term>) -> Term {
        let pattern = String::from_iter((0..texts.len()).map(|it| format!("{{{it}}}")));
        self.table(texts);
        self.keep(Term::text(&pattern).call(FORMAT))
    }
}

fn program(format: Format) -> Vec<u8> {
    let (one, exponents) = (1u64 << format.fraction_bits, 1u64 << format.exponent_bits);
    let precision = if format == Format::HALF { 5 } else { 4 };
    // Each exponent has two rows, since its values may lie on either side of a power of ten. A row
    // has the power of ten that makes whole numbers of that precision from them.
    let rows = Vec::from_iter((0..2 * exponents as u32).map(|row| {
        let step = format.step(row / 2);
        (
            step,
            precision - (step * 2.0 * one as f64).log10().ceil() as i32 + row as i32 % 2,
        )
    }));
    let is_plain = |power: i32| (0..=FRACTION_DIGITS as i32).contains(&power);
    // lldb starts the stack with the value.
    let mut program = Program {
        code: Vec::new(),
        depth: 1,
    };
    let factors =
        program.table(rows.iter().map(|(step, power)| {
            Term::from((step * 10f64.powi(*power) * UNIT as f64).round() as u64)
        }));
    let scales = program.table(rows.iter().map(|&(_, power)| {
        Term::from(10u64.pow(if is_plain(power) {
            power
        } else {
            precision - 1
        } as u32))
    }));
    let suffixes = program.table(rows.iter().map(|&(_, power)| {
        Term::text(&if is_plain(power) {
            String::new()
        } else {
            format!("e{}", precision - 1 - power)
        })
    }));
    let numerals =
        program.table(["", "0", "1", "2", "3", "4", "5", "6", "7", "8", "9"].map(Term::text));
    let [points, signs] = [".", "-"].map(|it| program.table(["", it].map(Term::text)));

    let member = Term([Term::from(0).index(0).0, Term::from(0).0].concat()).call(CHILD_AT_INDEX);
    let bits = program.keep(member.call(VALUE_AS_UNSIGNED));
    let (exponent, fraction) = (
        bits.with(DIVIDE, one).with(REMAINDER, exponents),
        bits.with(REMAINDER, one),
    );
    let significand = program.keep(
        exponent
            .with(GREATER, 0)
            .with(MULTIPLY, one)
            .with(ADD, &fraction),
    );
    let digits_by = |row: &Term| {
        row.index(factors)
            .with(MULTIPLY, &significand)
            .with(ADD, UNIT / 2)
            .with(DIVIDE, UNIT)
    };
    // Zero takes the row of the numbers about 1, which has no suffix.
    let row = significand
        .with(EQUAL, 0)
        .with(MULTIPLY, exponents)
        .with(ADD, exponent.with(MULTIPLY, 2));
    let row = program.keep(
        digits_by(&row)
            .with(LESS, 10u64.pow(precision as u32 - 1))
            .with(ADD, &row),
    );
    let (digits, scale) = (program.keep(digits_by(&row)), row.index(scales));
    let before = program.keep(digits.with(DIVIDE, &scale));
    let after = program.keep(
        digits
            .with(REMAINDER, &scale)
            .with(MULTIPLY, Term::from(UNIT).with(DIVIDE, &scale)),
    );

    let digit = |number: &Term, place: u32, is_shown: Term| {
        number
            .with(DIVIDE, 10u64.pow(place))
            .with(REMAINDER, 10)
            .with(ADD, 1)
            .with(MULTIPLY, is_shown)
            .index(numerals)
    };
    let mut texts = Vec::from_iter(
        (1..WHOLE_DIGITS)
            .rev()
            .map(|place| digit(&before, place, before.with(GREATER, 10u64.pow(place) - 1))),
    );
    texts.extend([
        digit(&before, 0, 1.into()),
        after.with(GREATER, 0).index(points),
    ]);
    texts.extend((0..FRACTION_DIGITS).rev().map(|place| {
        digit(
            &after,
            place,
            after.with(REMAINDER, 10u64.pow(place + 1)).with(GREATER, 0),
        )
    }));
    texts.push(row.index(suffixes));
    let finite = program.join(texts);
    let magnitudes = program.table([finite, Term::text("inf"), Term::text("nan")]);
    let kind = fraction
        .with(GREATER, 0)
        .with(ADD, 1)
        .with(MULTIPLY, exponent.with(EQUAL, exponents - 1));
    program.join(vec![
        bits.with(DIVIDE, one * exponents).index(signs),
        kind.index(magnitudes),
    ]);
    program.code
}

/// One record of the section.
pub fn record(format: Format) -> Vec<u8> {
    const VERSION: u8 = 1;
    let body = [
        counted(type_name(format).as_bytes()),
        leb(FLAGS),
        vec![SUMMARY],
        counted(&program(format)),
    ];
    [vec![VERSION], counted(&body.concat())].concat()
}
