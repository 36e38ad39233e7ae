//! C's arithmetic on a GPU's scalar types. Signed overflow wraps.

use std::cmp::Ordering;

use super::ValueError;
use crate::symbols::dwarf::{Entry, built_in_type};

/// An arithmetic type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Integer { bits: u32, signed: bool },
    Float,
    Double,
}

impl Kind {
    pub const INT: Self = Self::Integer {
        bits: 32,
        signed: true,
    };
    pub const UNSIGNED: Self = Self::Integer {
        bits: 32,
        signed: false,
    };
    pub const LONG: Self = Self::Integer {
        bits: 64,
        signed: true,
    };
    pub const UNSIGNED_LONG: Self = Self::Integer {
        bits: 64,
        signed: false,
    };

    /// That of a base type or an enumeration, unless it is a small float or has more than 64 bits.
    pub fn of(ty: Entry<'_>) -> Option<Self> {
        let encoding = match ty.tag() {
            gimli::DW_TAG_enumeration_type => ty
                .value_type()
                .map_or(Some(gimli::DW_ATE_signed), Entry::encoding),
            _ => ty.encoding(),
        };
        let bits = 8 * ty.size().filter(|size| [1, 2, 4, 8].contains(size))? as u32;
        Some(match (encoding?, bits) {
            (gimli::DW_ATE_boolean, 8) => Self::Bool,
            (gimli::DW_ATE_signed | gimli::DW_ATE_signed_char, _) => {
                Self::Integer { bits, signed: true }
            }
            (
                gimli::DW_ATE_unsigned
                | gimli::DW_ATE_unsigned_char
                | gimli::DW_ATE_UTF
                | gimli::DW_ATE_boolean,
                _,
            ) => Self::Integer {
                bits,
                signed: false,
            },
            (gimli::DW_ATE_float, 32) => Self::Float,
            (gimli::DW_ATE_float, 64) => Self::Double,
            _ => return None,
        })
    }

    /// By its name in C.
    pub fn named(name: &str) -> Option<Self> {
        let (mut bits, mut signed) = (32, true);
        match name.trim() {
            "" => return None,
            "size_t" => return Some(Self::UNSIGNED_LONG),
            name if let Some(ty) = built_in_type(name) => return Self::of(ty),
            _ => {}
        }
        for word in name.split_whitespace() {
            match word {
                "unsigned" => signed = false,
                "char" => bits = 8,
                "short" => bits = 16,
                "long" => bits = 64,
                "signed" | "int" => {}
                _ => return None,
            }
        }
        Some(Self::Integer { bits, signed })
    }

    /// Its entry among the built-in types.
    pub fn entry(self) -> Option<Entry<'static>> {
        built_in_type(&match self {
            Self::Bool => "bool".into(),
            Self::Integer { bits, signed } => {
                format!("{}int{bits}_t", if signed { "" } else { "u" })
            }
            Self::Float => "float".into(),
            Self::Double => "double".into(),
        })
    }

    fn promoted(self) -> Self {
        match self {
            Self::Bool | Self::Integer { bits: ..32, .. } => Self::INT,
            wide => wide,
        }
    }

    /// The result of the usual arithmetic conversions.
    fn common(self, other: Self) -> Self {
        let rank = |kind: &Self| match *kind {
            Self::Bool => 0,
            Self::Integer { bits, signed } => 2 * bits + u32::from(!signed),
            Self::Float => u32::MAX - 1,
            Self::Double => u32::MAX,
        };
        std::cmp::max_by_key(self.promoted(), other.promoted(), rank)
    }
}

/// An operator with two operands that are both evaluated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Xor,
    Compare(Comparison),
}

/// A relational or equality operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// Whether it holds of operands in this order; a NaN is in none.
    pub fn holds(self, order: Option<Ordering>) -> bool {
        order.map_or(self == Self::NotEqual, |order| match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        })
    }
}

/// A value of an arithmetic type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Bool(bool),
    /// `value` is in the range of the type, which has at most 64 bits.
    Integer {
        value: i128,
        bits: u32,
        signed: bool,
    },
    Float(f32),
    Double(f64),
}

impl Number {
    /// `value` converted to `kind`.
    pub fn new(value: i128, kind: Kind) -> Self {
        match kind {
            Kind::Bool => Self::Bool(value != 0),
            Kind::Integer { bits, signed } => {
                let high = value << (128 - bits);
                let value = match signed {
                    true => high >> (128 - bits),
                    false => (high as u128 >> (128 - bits)) as i128,
                };
                Self::Integer {
                    value,
                    bits,
                    signed,
                }
            }
            Kind::Float => Self::Float(value as f32),
            Kind::Double => Self::Double(value as f64),
        }
    }

    /// The number that the low bits of `raw` are.
    pub fn from_bits(raw: u64, kind: Kind) -> Self {
        match kind {
            Kind::Float => Self::Float(f32::from_bits(raw as u32)),
            Kind::Double => Self::Double(f64::from_bits(raw)),
            Kind::Bool | Kind::Integer { .. } => Self::new(raw.into(), kind),
        }
    }

    /// For two of one kind.
    pub fn is_below(self, other: Self) -> bool {
        match (self, other) {
            (Self::Integer { value, .. }, Self::Integer { value: other, .. }) => value < other,
            _ => self.real() < other.real(),
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Bool(_) => Kind::Bool,
            Self::Integer { bits, signed, .. } => Kind::Integer { bits, signed },
            Self::Float(_) => Kind::Float,
            Self::Double(_) => Kind::Double,
        }
    }

    /// The value, which must be of an integer type.
    pub fn integer(self) -> Result<i128, ValueError> {
        match self {
            Self::Bool(value) => Ok(value.into()),
            Self::Integer { value, .. } => Ok(value),
            Self::Float(_) | Self::Double(_) => Err(ValueError::Needs("an integer")),
        }
    }

    /// The nearest double.
    pub fn real(self) -> f64 {
        match self {
            Self::Bool(value) => u8::from(value).into(),
            Self::Integer { value, .. } => value as f64,
            Self::Float(value) => value.into(),
            Self::Double(value) => value,
        }
    }

    /// Whether it counts as true.
    pub fn is_true(self) -> bool {
        self.real() != 0.0
    }

    /// A cast.
    pub fn to(self, kind: Kind) -> Self {
        match (self.integer(), kind) {
            (Ok(value), _) => Self::new(value, kind),
            (_, Kind::Bool) => Self::Bool(self.is_true()),
            (_, Kind::Integer { .. }) => Self::new(self.real() as i128, kind),
            (_, Kind::Float) => Self::Float(self.real() as f32),
            (_, Kind::Double) => Self::Double(self.real()),
        }
    }

    /// Unary `-`.
    pub fn negated(self) -> Self {
        match self {
            Self::Bool(value) => Self::new(-i128::from(value), Kind::INT),
            Self::Integer { value, .. } => Self::new(-value, self.kind().promoted()),
            Self::Float(value) => Self::Float(-value),
            Self::Double(value) => Self::Double(-value),
        }
    }

    /// Unary `~`.
    pub fn inverted(self) -> Result<Self, ValueError> {
        Ok(Self::new(!self.integer()?, self.kind().promoted()))
    }

    /// `self OPERATOR other`.
    pub fn apply(self, operator: Operator, other: Self) -> Result<Self, ValueError> {
        let common = self.kind().common(other.kind());
        let (left, right) = (self.to(common), other.to(common));
        let (Ok(a), Ok(b)) = (left.integer(), right.integer()) else {
            // A double holds enough digits that rounding its result to a float is exact.
            let (a, b) = (left.real(), right.real());
            let result = match operator {
                Operator::Add => a + b,
                Operator::Subtract => a - b,
                Operator::Multiply => a * b,
                Operator::Divide => a / b,
                Operator::Compare(how) => return Ok(Self::Bool(how.holds(a.partial_cmp(&b)))),
                _ => return Err(ValueError::Needs("an integer")),
            };
            return Ok(Self::Double(result).to(common));
        };
        let result = match operator {
            Operator::Add => a + b,
            Operator::Subtract => a - b,
            Operator::Multiply => a.wrapping_mul(b),
            Operator::Divide => a.checked_div(b).ok_or(ValueError::DivisionByZero)?,
            Operator::Remainder => a.checked_rem(b).ok_or(ValueError::DivisionByZero)?,
            Operator::And => a & b,
            Operator::Or => a | b,
            Operator::Xor => a ^ b,
            Operator::ShiftLeft => return self.shift(other.integer()?, |value, by| value << by),
            Operator::ShiftRight => return self.shift(other.integer()?, |value, by| value >> by),
            Operator::Compare(how) => return Ok(Self::Bool(how.holds(Some(a.cmp(&b))))),
        };
        Ok(Self::new(result, common))
    }

    fn shift(self, count: i128, shift: fn(i128, i128) -> i128) -> Result<Self, ValueError> {
        match self.kind().promoted() {
            kind @ Kind::Integer { bits, .. } if (0..bits.into()).contains(&count) => {
                Ok(Self::new(shift(self.integer()?, count), kind))
            }
            _ => Err(ValueError::Shift(count)),
        }
    }
}
