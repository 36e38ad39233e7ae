//! What each atomic makes of the value in memory.

use crate::footprint::Update;
use crate::number::Type;
use crate::vector::{max, min};

/// The old value and the instruction's data, each extended by the type.
#[derive(Clone, Copy)]
struct Values {
    ty: Type,
    old: u64,
    data: u64,
    /// The comparand of a compare-and-swap, or the bits that `ds_mskor` sets.
    second: u64,
}

impl Values {
    fn floats(self, combine: fn(f64, f64) -> f64) -> u64 {
        self.ty
            .encode(combine(self.ty.value(self.old), self.ty.value(self.data)))
    }

    fn old_is_less(self) -> bool {
        if self.ty.is_signed() {
            (self.old as i64) < self.data as i64
        } else {
            self.old < self.data
        }
    }

    fn swap_if_equal(self, new: u64, expected: u64) -> u64 {
        let by_value = self.ty.is_float();
        let equal = if by_value {
            self.ty.value(self.old) == self.ty.value(expected)
        } else {
            self.old == expected
        };
        if equal { new } else { self.old }
    }

    fn add_halves(self, ty: Type) -> u64 {
        let sum =
            |shift: u32| ty.encode(ty.value(self.old >> shift) + ty.value(self.data >> shift));
        sum(0) | sum(16) << 16
    }
}

#[derive(Clone, Copy)]
pub(super) struct Atomic {
    pub ty: Type,
    pub kind: Update,
    update: fn(Values) -> u64,
}

impl Atomic {
    /// The atomic for a mnemonic without its unit's prefix, `atomic_` or `_rtn`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.replace("_num", "");
        let (stem, ty) = match name.as_str() {
            "pk_add_f16" => {
                return Some(Self {
                    ty: Type::U32,
                    kind: Update::Sum,
                    update: |v| v.add_halves(Type::F16),
                });
            }
            "pk_add_bf16" => {
                return Some(Self {
                    ty: Type::U32,
                    kind: Update::Sum,
                    update: |v| v.add_halves(Type::Bf16),
                });
            }
            name => Type::split(name).unwrap_or_else(|| untyped(name)),
        };
        let update: fn(Values) -> u64 = match stem {
            "add" if ty.is_float() => |v| v.floats(|a, b| a + b),
            "min" if ty.is_float() => |v| v.floats(min),
            "max" if ty.is_float() => |v| v.floats(max),
            "swap" | "wrxchg" | "storexchg" => |v| v.data,
            "cmpswap" | "cmpstore" => |v| v.swap_if_equal(v.data, v.second),
            "cmpst" => |v| v.swap_if_equal(v.second, v.data),
            "add" => |v| v.old.wrapping_add(v.data),
            "sub" => |v| v.old.wrapping_sub(v.data),
            "rsub" => |v| v.data.wrapping_sub(v.old),
            "csub" | "sub_clamp" => |v| v.old.saturating_sub(v.data),
            "cond_sub" => |v| v.old.checked_sub(v.data).unwrap_or(v.old),
            "min" => |v| if v.old_is_less() { v.old } else { v.data },
            "max" => |v| if v.old_is_less() { v.data } else { v.old },
            "and" => |v| v.old & v.data,
            "or" => |v| v.old | v.data,
            "xor" => |v| v.old ^ v.data,
            "mskor" => |v| v.old & !v.data | v.second,
            "inc" => |v| if v.old >= v.data { 0 } else { v.old + 1 },
            "dec" => |v| {
                if v.old == 0 || v.old > v.data {
                    v.data
                } else {
                    v.old - 1
                }
            },
            _ => return None,
        };
        let kind = match stem {
            "add" | "sub" | "rsub" | "inc" | "dec" => Update::Sum,
            "swap" | "wrxchg" | "storexchg" => Update::Swap,
            "cmpswap" | "cmpstore" | "cmpst" => Update::CompareAndSwap,
            _ => Update::Other,
        };
        Some(Self { ty, kind, update })
    }

    pub fn size(self) -> usize {
        self.ty.bits() as usize / 8
    }

    pub fn apply(self, old: u64, data: u64, second: u64) -> u64 {
        let ty = self.ty;
        (self.update)(Values {
            ty,
            old: ty.extend(old),
            data: ty.extend(data),
            second: ty.extend(second),
        })
    }
}

/// Before gfx11, a mnemonic shows its type by a first letter and `_x2`.
fn untyped(name: &str) -> (&str, Type) {
    let (stem, wide) = name
        .strip_suffix("_x2")
        .map_or((name, false), |stem| (stem, true));
    let (stem, types) = match stem {
        "smin" | "smax" => (&stem[1..], [Type::I32, Type::I64]),
        "umin" | "umax" => (&stem[1..], [Type::U32, Type::U64]),
        "fmin" | "fmax" | "fcmpswap" => (&stem[1..], [Type::F32, Type::F64]),
        _ => (stem, [Type::U32, Type::U64]),
    };
    (stem, types[usize::from(wide)])
}
