//! Instructions that move data between lanes, or between a lane and a scalar.

use super::fields::Fields;
use crate::encoded::{Encoded, Refusal};
use crate::footprint::{Footprint, Reg, Role, Word};
use crate::number::{Type, bit, field, lanes_of};
use crate::operand::{Register, Scalar, code, mask_where};
use crate::run::Flow;
use crate::{Apertures, Vector, Wave};

pub(crate) enum CrossLane {
    /// Reads the given lane, or else the first active one.
    Read {
        from: Register,
        lane: Option<Scalar>,
        to: u8,
    },
    Write {
        value: Scalar,
        lane: Scalar,
        to: Register,
    },
    Gather {
        from: Register,
        to: Register,
        pattern: Pattern,
        inactive: Inactive,
    },
    /// `ds_permute`: each lane sends its value to the lane that it addresses.
    Scatter {
        from: Register,
        to: Register,
        addresses: LaneAddresses,
    },
    /// Swaps the odd groups of so many lanes of one register with the even of another.
    SwapGroups {
        odd: Register,
        even: Register,
        group: usize,
    },
}

/// What a lane gets whose source lane is inactive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inactive {
    Value,
    Zero,
    Nothing,
}

/// Which lane each lane reads.
pub(crate) enum Pattern {
    Fixed(Box<[u8; 64]>),
    /// A nibble for each lane of a row, which `across` turns to the neighbouring row.
    Nibbles {
        selects: [Scalar; 2],
        across: usize,
    },
    /// Like `Nibbles`, with each lane's own nibble in a register.
    Columns {
        selects: Register,
        across: usize,
    },
    Addressed(LaneAddresses),
}

/// Lane numbers as byte addresses, which wrap within groups of `span` lanes.
pub(crate) struct LaneAddresses {
    register: Register,
    offset: u32,
    span: usize,
}

impl LaneAddresses {
    fn of(&self, wave: &Wave, lane: usize) -> usize {
        let span = self.span.min(wave.size.lanes());
        let address = wave.vector(self.register)[lane].wrapping_add(self.offset);
        lane / span * span + address as usize / 4 % span
    }
}

impl CrossLane {
    /// Decodes the vector unit's exchanges, and gives nothing for another instruction.
    pub(super) fn decode(encoded: &Encoded, fields: &Fields) -> Result<Option<Self>, Refusal> {
        let vector = |index: usize| {
            fields.sources[index]
                .code
                .checked_sub(code::V0)
                .map(|number| Register::vgpr(fields.sources[index].bank + number))
                .ok_or(Refusal::Illegal)
        };
        let scalar = |index: usize| encoded.scalar(fields.sources[index].code, Type::U32);
        let to = Register::vgpr(fields.destination_bank + fields.destination);
        let read = |lane| {
            Ok(Self::Read {
                from: vector(0)?,
                lane,
                to: encoded.slot(fields.destination),
            })
        };
        let gather = |pattern, inactive| {
            Ok(Self::Gather {
                from: vector(0)?,
                to,
                pattern,
                inactive,
            })
        };
        let across = if encoded.mnemonic.starts_with("v_permlanex") {
            16
        } else {
            0
        };
        // The bits that choose halves elsewhere are fetch-inactive and bound-control here.
        let inactive = match (fields.sources[0].high, fields.sources[1].high) {
            (true, _) => Inactive::Value,
            (false, true) => Inactive::Zero,
            (false, false) => Inactive::Nothing,
        };
        match encoded.mnemonic {
            "v_readfirstlane_b32" => read(None),
            "v_readlane_b32" => read(Some(scalar(1)?)),
            "v_writelane_b32" => Ok(Self::Write {
                value: scalar(0)?,
                lane: scalar(1)?,
                to,
            }),
            "v_permlane16_b32" | "v_permlanex16_b32" => gather(
                Pattern::Nibbles {
                    selects: [scalar(1)?, scalar(2)?],
                    across,
                },
                inactive,
            ),
            "v_permlane16_var_b32" | "v_permlanex16_var_b32" => gather(
                Pattern::Columns {
                    selects: vector(1)?,
                    across,
                },
                inactive,
            ),
            "v_permlane64_b32" => gather(fixed(|lane| lane ^ 32), Inactive::Value),
            "v_permlane16_swap_b32" => Ok(Self::SwapGroups {
                odd: to,
                even: vector(0)?,
                group: 16,
            }),
            "v_permlane32_swap_b32" => Ok(Self::SwapGroups {
                odd: to,
                even: vector(0)?,
                group: 32,
            }),
            _ => return Ok(None),
        }
        .map(Some)
    }

    /// Decodes the exchanges that pass through the LDS unit without touching its memory.
    pub fn decode_lds(encoded: &Encoded, [address, data, to]: [Register; 3]) -> Option<Self> {
        let offset = field(encoded.words[0], 15, 0);
        let span = if matches!(encoded.generation(), 10 | 11) {
            32
        } else {
            64
        };
        let addresses = LaneAddresses {
            register: address,
            offset,
            span,
        };
        let (from, pattern, inactive) = match encoded.mnemonic {
            "ds_permute_b32" => {
                return Some(Self::Scatter {
                    from: data,
                    to,
                    addresses,
                });
            }
            "ds_bpermute_b32" => (data, Pattern::Addressed(addresses), Inactive::Zero),
            "ds_bpermute_fi_b32" => (data, Pattern::Addressed(addresses), Inactive::Value),
            "ds_swizzle_b32" => (address, fixed(|lane| swizzle(offset, lane)), Inactive::Zero),
            _ => return None,
        };
        Some(Self::Gather {
            from,
            to,
            pattern,
            inactive,
        })
    }

    pub fn footprint(&self, is_late: bool) -> Footprint {
        let vector = |register: Register| Some(Reg::vector(register));
        let (reads, writes) = match *self {
            Self::Read { from, lane, to } => (
                vec![vector(from), lane.and_then(Reg::of)],
                vec![Reg::scalar(to)],
            ),
            Self::Write { value, lane, to } => {
                (vec![Reg::of(value), Reg::of(lane)], vec![Reg::vector(to)])
            }
            Self::Gather {
                from,
                to,
                ref pattern,
                ..
            } => {
                let selects = match *pattern {
                    Pattern::Fixed(_) => [None; 2],
                    Pattern::Nibbles { selects, .. } => selects.map(Reg::of),
                    Pattern::Columns { selects, .. } => [vector(selects), None],
                    Pattern::Addressed(ref addresses) => [vector(addresses.register), None],
                };
                (
                    [&selects[..], &[vector(from)]].concat(),
                    vec![Reg::vector(to)],
                )
            }
            Self::Scatter {
                from,
                to,
                ref addresses,
            } => (
                vec![vector(from), vector(addresses.register)],
                vec![Reg::vector(to)],
            ),
            Self::SwapGroups { odd, even, .. } => (
                vec![vector(odd), vector(even)],
                vec![Reg::vector(odd), Reg::vector(even)],
            ),
        };
        let role = Role::Exchange {
            is_late,
            computes: false,
        };
        Footprint::new(reads.into_iter().flatten().collect(), writes, role)
    }

    pub fn routes(&self, wave: &Wave, apertures: &Apertures, route: &mut dyn FnMut(Word, &[Word])) {
        let (active, last_lane) = (wave.active(), wave.size.lanes() - 1);
        let word = |register: Register, lane: usize| (Reg::vector(register), lane);
        match *self {
            Self::Read { from, lane, to } => {
                let first = u64::from(active.trailing_zeros());
                let lane = lane.map_or(first, |lane| lane.read(wave, apertures));
                route(
                    (Reg::scalar(to), 0),
                    &[word(from, lane as usize & last_lane)],
                );
            }
            Self::Write { value, lane, to } => {
                let lane = lane.read(wave, apertures) as usize & last_lane;
                route(word(to, lane), Reg::of(value).map(|it| (it, 0)).as_slice());
            }
            Self::Gather {
                from,
                to,
                ref pattern,
                inactive,
            } => {
                for lane in lanes_of(active) {
                    let source = pattern.source(wave, apertures, lane);
                    match inactive {
                        _ if source > last_lane => {}
                        _ if inactive == Inactive::Value || active >> source & 1 != 0 => {
                            route(word(to, lane), &[word(from, source)])
                        }
                        Inactive::Zero => route(word(to, lane), &[]),
                        Inactive::Value | Inactive::Nothing => {}
                    }
                }
            }
            Self::Scatter {
                from,
                to,
                ref addresses,
            } => {
                let mut senders = [None; 64];
                lanes_of(active)
                    .for_each(|it| senders[addresses.of(wave, it)] = Some(word(from, it)));
                lanes_of(active).for_each(|lane| route(word(to, lane), senders[lane].as_slice()));
            }
            Self::SwapGroups { odd, even, group } => {
                for lane in lanes_of(active) {
                    let (to, from) = if lane & group != 0 {
                        (odd, even)
                    } else {
                        (even, odd)
                    };
                    route(word(to, lane), &[word(from, lane ^ group)]);
                }
            }
        }
    }

    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, apertures: &Apertures) -> Flow {
        let last_lane = wave.size.lanes() - 1;
        match *self {
            Self::Read { from, lane, to } => {
                let first = || wave.active().trailing_zeros().into();
                let lane = lane.map_or_else(first, |lane| lane.read(wave, apertures));
                wave.scalars[usize::from(to)] = wave.vector(from)[lane as usize & last_lane];
            }
            Self::Write { value, lane, to } => {
                let (value, lane) = (value.read(wave, apertures), lane.read(wave, apertures));
                if let Some(vector) = wave.vector_mut(to) {
                    vector[lane as usize & last_lane] = value as u32;
                }
            }
            _ => self.exchange(wave, apertures),
        }
        Flow::Next
    }

    #[inline(never)]
    fn exchange(&self, wave: &mut Wave, apertures: &Apertures) {
        let active = wave.active();
        let mut values: Vector = [0; 64];
        match *self {
            Self::Read { .. } | Self::Write { .. } => {}
            Self::Gather {
                from,
                to,
                ref pattern,
                inactive,
            } => {
                let mut written = active;
                for lane in lanes_of(active) {
                    let source = pattern.source(wave, apertures, lane);
                    if source >= wave.size.lanes() {
                        written &= !(1 << lane);
                    } else if inactive == Inactive::Value || active >> source & 1 != 0 {
                        values[lane] = wave.vector(from)[source];
                    } else if inactive == Inactive::Nothing {
                        written &= !(1 << lane);
                    }
                }
                wave.write_vector(to, written, &values);
            }
            Self::Scatter {
                from,
                to,
                ref addresses,
            } => {
                for lane in lanes_of(active) {
                    values[addresses.of(wave, lane)] = wave.vector(from)[lane];
                }
                wave.write_vector(to, active, &values);
            }
            Self::SwapGroups { odd, even, group } => {
                let moved =
                    |register| std::array::from_fn(|lane| wave.vector(register)[lane ^ group]);
                let (to_odd, to_even) = (moved(even), moved(odd));
                let odd_lanes = mask_where(|lane| lane & group != 0);
                wave.write_vector(odd, active & odd_lanes, &to_odd);
                wave.write_vector(even, active & !odd_lanes, &to_even);
            }
        }
    }
}

impl Pattern {
    fn source(&self, wave: &Wave, apertures: &Apertures, lane: usize) -> usize {
        let in_row = |across: usize, select: u64| (lane ^ across) & !15 | select as usize & 15;
        match *self {
            Self::Fixed(ref lanes) => lanes[lane].into(),
            Self::Nibbles { selects, across } => in_row(
                across,
                selects[lane / 8 % 2].read(wave, apertures) >> (4 * (lane % 8)),
            ),
            Self::Columns { selects, across } => in_row(across, wave.vector(selects)[lane].into()),
            Self::Addressed(ref addresses) => addresses.of(wave, lane),
        }
    }
}

fn fixed(source: impl Fn(u32) -> u32) -> Pattern {
    Pattern::Fixed(Box::new(std::array::from_fn(|lane| {
        source(lane as u32) as u8
    })))
}

/// The lane that `ds_swizzle` reads, within the same 32, in each of its four modes.
fn swizzle(control: u32, lane: u32) -> u32 {
    let (low, middle, high) = (
        field(control, 4, 0),
        field(control, 9, 5),
        field(control, 14, 10),
    );
    let source = match control {
        0..0x8000 => (lane & low | middle) ^ high,
        0x8000..0xc000 => lane & !3 | control >> (2 * (lane % 4)) & 3,
        0xc000..0xe000 => {
            let rotated = if bit(control, 10) {
                lane + 32 - middle
            } else {
                lane + middle
            };
            lane & low | rotated & !low
        }
        _ => (lane % 32).reverse_bits() >> 27 >> low.count_ones() | lane & low,
    };
    lane & 32 | source & 31
}
