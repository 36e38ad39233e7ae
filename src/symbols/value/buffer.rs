//! Many numbers in memory, read in pieces: for their statistics, and for NumPy.

use serde::Serialize;

use super::number::{Kind, Number};
use super::object::{Pointer, Scalar};
use super::{Source, Value, ValueError};
use crate::symbols::Location;
use crate::symbols::small_float::{Format, Pack};

/// The daemon serves nothing else while it reads.
const MOST_BYTES: u64 = 4 << 30;
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
enum Element {
    Plain(Kind),
    Small(Pack),
}

/// So many numbers from a pointer on. Those in an array or a packed type count one by one.
pub struct Buffer<'a> {
    source: &'a dyn Source,
    start: Location,
    element: Element,
    /// The size of an element.
    stride: u64,
    count: u64,
    bytes: u64,
}

/// How many numbers are of some kind, and the index of the first.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub count: u64,
    pub first: Option<u64>,
}

/// The least, the greatest and the mean are of the finite numbers, if there are any.
#[derive(Serialize)]
pub struct Statistics {
    pub count: u64,
    pub least: Option<Value>,
    pub greatest: Option<Value>,
    pub mean: Option<f64>,
    pub nans: Tally,
    pub infinities: Tally,
}

impl<'a> Buffer<'a> {
    pub(super) fn new(
        source: &'a dyn Source,
        pointer: Pointer<'_>,
        count: u64,
    ) -> Result<Self, ValueError> {
        let refusal = || ValueError::Needs("a pointer to numbers; cast it, as in `(float *)p`");
        let is_inner = |ty: &crate::symbols::dwarf::Entry<'_>| ty.tag() != gimli::DW_TAG_array_type;
        let nested = std::iter::successors(pointer.target.map(|it| it.entry), |ty| ty.value_type());
        let ty = nested.into_iter().find(is_inner).ok_or_else(refusal)?;
        let (element, each) = match ty.pack() {
            Some(pack) => (Element::Small(pack), pack.count.into()),
            None => (Element::Plain(Kind::of(ty).ok_or_else(refusal)?), 1),
        };
        let stride = ty.size().ok_or_else(refusal)?;
        let bytes = count
            .div_ceil(each)
            .checked_mul(stride)
            .filter(|it| *it <= MOST_BYTES);
        Ok(Self {
            source,
            start: Location::Memory {
                space: pointer.space,
                address: pointer.address,
            },
            element,
            stride,
            count,
            bytes: bytes.ok_or(ValueError::TooMany(MOST_BYTES, "bytes"))?,
        })
    }

    fn pieces(&self) -> impl Iterator<Item = Result<Vec<u8>, ValueError>> {
        (0..self.bytes).step_by(PIECE_BYTES as usize).map(|offset| {
            let mut piece = vec![0; PIECE_BYTES.min(self.bytes - offset) as usize];
            self.source.read(&self.start.offset(offset), &mut piece)?;
            Ok(piece)
        })
    }

    /// Hands `take` each number in a piece, until none is `left`.
    fn decode(&self, piece: &[u8], left: &mut u64, mut take: impl FnMut(Number)) {
        let mut take = |number| {
            if let Some(fewer) = left.checked_sub(1) {
                *left = fewer;
                take(number);
            }
        };
        for bytes in piece.chunks(self.stride as usize) {
            let raw = bytes
                .iter()
                .rfold(0, |raw, byte| raw << 8 | u64::from(*byte));
            match self.element {
                Element::Plain(kind) => take(Number::from_bits(raw, kind)),
                Element::Small(pack) => pack
                    .values(raw as u32)
                    .map(Number::Float)
                    .for_each(&mut take),
            }
        }
    }

    pub fn statistics(&self) -> Result<Statistics, ValueError> {
        let (mut nans, mut infinities) = (Tally::default(), Tally::default());
        let (mut ends, mut mean, mut index, mut left) = (None::<[Number; 2]>, 0.0, 0, self.count);
        for piece in self.pieces() {
            self.decode(&piece?, &mut left, |number| {
                let real = number.real();
                if real.is_finite() {
                    let [least, greatest] = ends.get_or_insert([number; 2]);
                    if number.is_below(*least) {
                        *least = number;
                    } else if greatest.is_below(number) {
                        *greatest = number;
                    }
                    // A sum of doubles could overflow, so each adds its share. A power of two loses nothing.
                    mean += real / self.count.next_power_of_two() as f64;
                } else {
                    let tally = if real.is_nan() {
                        &mut nans
                    } else {
                        &mut infinities
                    };
                    (tally.count, tally.first) = (tally.count + 1, tally.first.or(Some(index)));
                }
                index += 1;
            });
        }
        let [least, greatest] = [0, 1].map(|end| ends.map(|ends| Scalar::Number(ends[end]).into()));
        let finite = (self.count - nans.count - infinities.count) as f64;
        let mean = ends.map(|_| mean / finite * self.count.next_power_of_two() as f64);
        Ok(Statistics {
            count: self.count,
            least,
            greatest,
            mean,
            nans,
            infinities,
        })
    }

    /// NumPy's name for the type of [`Self::contents`]. A float that it lacks is widened.
    pub fn numpy_type(&self) -> String {
        match self.element {
            _ if self.is_widened() => "<f4".into(),
            Element::Small(_) => "<f2".into(),
            Element::Plain(Kind::Bool) => "|b1".into(),
            Element::Plain(Kind::Integer { signed, .. }) => {
                format!("<{}{}", if signed { 'i' } else { 'u' }, self.stride)
            }
            Element::Plain(Kind::Float | Kind::Double) => format!("<f{}", self.stride),
        }
    }

    fn is_widened(&self) -> bool {
        matches!(self.element, Element::Small(pack) if pack.format != Format::HALF)
    }

    /// The bytes of its numbers, in pieces.
    pub fn contents(&self) -> impl Iterator<Item = Result<Vec<u8>, ValueError>> {
        let mut left = self.count;
        self.pieces().map(move |piece| {
            let (mut piece, mut wide) = (piece?, Vec::new());
            if self.is_widened() {
                self.decode(&piece, &mut left, |it| {
                    wide.extend((it.real() as f32).to_le_bytes())
                });
                return Ok(wide);
            }
            // An odd count ends in the middle of a `__half2`.
            let size = if let Element::Small(_) = self.element {
                2
            } else {
                self.stride
            };
            piece.truncate((left * size) as usize);
            left -= piece.len() as u64 / size;
            Ok(piece)
        })
    }
}
