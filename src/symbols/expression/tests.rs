//! Expressions as compilers write them, and as nobody should.

use std::ops::Range;

use wavestub_arch::AddressSpace::{Global, Local, PrivateLane, PrivateWave};

use super::*;
use crate::symbols::Piece;
use crate::symbols::dwarf::DebugInfo;
use crate::symbols::testing::{debug_info, seeds};

const REGX_V3: [u8; 3] = [0x90, 0x83, 0x14];
const BREGX_V3: [u8; 4] = [0x92, 0x83, 0x14, 0];
/// `lit1, swap, xderef`
const NOTE: [u8; 3] = [0x31, 0x16, 0x18];
const STACK_VALUE: [u8; 1] = [0x9f];

/// Lane 5 of a wave64 whose frame is at 0x40. Its v3 holds -8, and all its memory 0x11.
struct Lane5;

impl Context for Lane5 {
    fn lane(&self) -> u32 {
        5
    }

    fn lanes(&self) -> u32 {
        64
    }

    fn load(&self, address: ElfAddress) -> u64 {
        address.0.wrapping_add(0x7000)
    }

    fn frame_base(&mut self) -> Result<u32, AccessError> {
        Ok(0x40)
    }

    fn stack_scale(&self) -> u32 {
        64
    }

    fn read(&mut self, location: &Location, bytes: &mut [u8]) -> Result<(), AccessError> {
        let pieces = location.pieces(bytes.len() as u64);
        let value = match pieces.first().map(|piece| &piece.location) {
            Some(Location::Register {
                register: Register::Scalar(33),
                ..
            }) => 0x40 * 64,
            Some(Location::Register {
                register: Register::Vector(3),
                offset: 20,
            }) => -8,
            Some(Location::Memory { .. }) => 0x1111_1111_1111_1111,
            Some(Location::Value(value)) => value[0].into(),
            _ => return Err(AccessError::OptimisedOut),
        };
        bytes.copy_from_slice(&i64::to_le_bytes(value)[..bytes.len()]);
        Ok(())
    }
}

fn run(info: &DebugInfo, code: Vec<u8>, passing: Passing) -> Result<Location, AccessError> {
    let unit = info.roots().next().unwrap().unit();
    Expression::decode(&code.into(), unit, passing)?.evaluate(&mut Lane5)
}

fn evaluate(parts: &[&[u8]], passing: Passing) -> Result<Location, AccessError> {
    run(&debug_info(|_| {}).unwrap(), parts.concat(), passing)
}

fn direct(parts: &[&[u8]]) -> Location {
    evaluate(parts, Passing::Direct).unwrap()
}

fn memory(space: AddressSpace, address: u64) -> Location {
    Location::Memory { space, address }
}

fn v3(size: u64, offset: u64) -> Piece {
    let location = Location::Register {
        register: Register::Vector(3),
        offset,
    };
    Piece { size, location }
}

#[test]
fn upstream_clangs_note_of_an_address_space_reads_nothing() {
    assert_eq!(direct(&[&[0x91, 8], &NOTE]), memory(PrivateLane, 0x48));
    assert_eq!(
        direct(&[&[0x03], &0x100u64.to_le_bytes(), &NOTE]),
        memory(Global, 0x7100)
    );
    assert_eq!(direct(&[&BREGX_V3, &NOTE]).pieces(4), [v3(4, 20)]);
    assert_eq!(direct(&[&[0x92, 65, 4], &NOTE]), memory(PrivateLane, 0x44));
}

#[test]
fn a_record_passed_by_address_is_in_private_memory() {
    let indirect = |parts| evaluate(parts, Passing::Indirect).unwrap();
    assert_eq!(
        indirect(&[&[0x91, 8], &NOTE, &[0x06]]),
        memory(PrivateLane, 0x1111_1111)
    );
    assert_eq!(
        indirect(&[&BREGX_V3, &NOTE]),
        memory(PrivateLane, 0xffff_fff8)
    );
    assert_eq!(
        evaluate(&[&BREGX_V3, &NOTE], Passing::Unknown),
        Err(ExpressionError::Ambiguous.into())
    );
}

#[test]
fn a_vector_register_is_one_lane_and_never_its_neighbour() {
    assert_eq!(direct(&[&REGX_V3]).holes(8), [Range { start: 4, end: 8 }]);
    let pieces = direct(&[&[0x93, 4], &REGX_V3, &[0x93, 4]]);
    assert_eq!(
        pieces.pieces(8),
        [
            Piece {
                size: 4,
                location: Location::Undefined
            },
            v3(4, 20)
        ]
    );
}

#[test]
fn arithmetic_on_a_register_is_32_bits_wide() {
    let value = |number: i32| Location::Value(number.to_le_bytes().to_vec());
    let (lit1, shr, shra, less) = (0x31, 0x25, 0x26, 0x2d);
    assert_eq!(
        direct(&[&BREGX_V3, &[lit1, shra], &NOTE, &STACK_VALUE]),
        value(-4)
    );
    assert_eq!(
        direct(&[&BREGX_V3, &[0x23, 10, lit1, shr], &STACK_VALUE]),
        value(1)
    );
    let signed_or_not = evaluate(&[&BREGX_V3, &[lit1, less], &STACK_VALUE], Passing::Direct);
    assert_eq!(signed_or_not, Err(ExpressionError::Ambiguous.into()));
}

#[test]
fn each_extension_means_the_same_in_its_old_and_new_encodings() {
    let new: fn(u8) -> Vec<u8> = |code| vec![0xe9, code];
    let old: fn(u8) -> Vec<u8> = |code| vec![if code < 10 { 0xdf } else { 0xe0 } + code];
    for op in [new, old] {
        // regx s33, deref_size 4, lit6, shr, lit5, form_aspace_address, offset_uconst 12
        let local = direct(&[
            &[0x90, 65, 0x94, 4, 0x36, 0x25, 0x35],
            &op(2),
            &op(5),
            &[12],
        ]);
        assert_eq!(local, memory(PrivateLane, 0x4c));
        // regx v3, push_lane, lit4, mul, offset, lit16, bit_offset
        let half = direct(&[&REGX_V3, &op(3), &[0x34, 0x1e], &op(4), &[0x40], &op(6)]);
        assert_eq!(half.pieces(2), [v3(2, 22)]);
        assert_eq!(direct(&[&op(8)]), Location::Undefined);
        assert_eq!(
            direct(&[&[0x36], &op(9), &[65, 4]]),
            memory(PrivateWave, 0x1004)
        );
        // regx v3, piece 4, piece_end, extend 32 x 2
        let twice = direct(&[&REGX_V3, &[0x93, 4], &op(10), &op(11), &[32, 2]]);
        assert_eq!(twice.pieces(8), [v3(4, 20), v3(4, 20)]);
        // LDS at 0 for the zeros, LDS at 16 for the ones, and the mask 0b10.
        let chosen = direct(&[
            &[0x30, 0x33],
            &op(2),
            &[0x40, 0x33],
            &op(2),
            &[0x32],
            &op(12),
            &[32, 2],
        ]);
        let in_lds = |address| Piece {
            size: 4,
            location: memory(Local, address),
        };
        assert_eq!(chosen.pieces(8), [in_lds(0), in_lds(20)]);
    }
}

#[test]
fn a_bad_expression_is_an_error_that_names_its_fault() {
    for (code, error) in [
        (&[0x2f, 0xfd, 0xff][..], ExpressionError::TooLong(1 << 14)),
        (
            &[0x30, 0xe9, 11, 8, 0xff, 0xff, 0xff, 0x7f],
            ExpressionError::TooLong(1 << 14),
        ),
        (&[0x2f, 0xfe, 0xff], ExpressionError::Jump(1)),
        (&[0x22], ExpressionError::EmptyStack),
        (&[0x31, 0x30, 0x1b], ExpressionError::DivisionByZero),
        (&[0xe9, 0x40], ExpressionError::UnknownExtension(0x40)),
        (
            &[0xa3, 0],
            ExpressionError::Unsupported(gimli::DW_OP_entry_value),
        ),
        (&[0x90], ExpressionError::Operand),
    ] {
        assert_eq!(evaluate(&[code], Passing::Direct), Err(error.into()));
    }
}

#[test]
fn random_expressions_end_with_a_location_or_an_error() {
    let info = debug_info(|_| {}).unwrap();
    let huge = [
        0x10, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1,
    ];
    let mut located = 0;
    for seed in seeds(30_000) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut code = Vec::new();
        for _ in 0..random.usize(1..12) {
            match random.u8(0..12) {
                0 => code.extend(REGX_V3),
                1 => code.extend(BREGX_V3),
                2 => code.extend(huge),
                3 => code.extend([&[0x93], &huge[1..]].concat()),
                4 => code.extend([0xe9, random.u8(0..14)]),
                5 => code.extend([random.u8(0x91..0xa0), random.u8(0..9)]),
                6 | 7 => code.push(random.u8(0x30..0x40)),
                8..=10 => code.push(random.u8(0x12..0x30)),
                _ => code.push(random.u8(..)),
            }
        }
        if let Ok(location) = run(&info, code, Passing::Direct) {
            let size: u64 = location
                .offset(random.u64(0..9))
                .pieces(24)
                .iter()
                .map(|piece| piece.size)
                .sum();
            assert_eq!(size, 24, "seed {seed}");
            located += 1;
        }
    }
    assert!(located > 1000, "only {located} ran to their end");
}
