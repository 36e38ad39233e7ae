//! The floats of 16 bits or fewer that machine learning uses, and the types that hold them.

use super::dwarf::Entry;

/// Which bit patterns are no finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Specials {
    /// The greatest exponent means infinity or NaN.
    Ieee,
    /// All ones are NaN, with either sign.
    Nan,
    /// The bits of negative zero are NaN, and the exponent's bias is one greater.
    Fnuz,
    None,
}

/// A sign, an exponent and a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    pub exponent_bits: u32,
    pub fraction_bits: u32,
    specials: Specials,
}

impl Format {
    pub const HALF: Self = Self::new(5, 10, Specials::Ieee);
    pub const BFLOAT16: Self = Self::new(8, 7, Specials::Ieee);
    const E4M3: Self = Self::new(4, 3, Specials::Nan);
    const E5M2: Self = Self::new(5, 2, Specials::Ieee);
    const E4M3_FNUZ: Self = Self::new(4, 3, Specials::Fnuz);
    const E5M2_FNUZ: Self = Self::new(5, 2, Specials::Fnuz);

    const fn new(exponent_bits: u32, fraction_bits: u32, specials: Specials) -> Self {
        Self {
            exponent_bits,
            fraction_bits,
            specials,
        }
    }

    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    /// The room that one takes beside others. HIP gives six bits a whole byte.
    pub fn stride(self) -> u32 {
        self.bits().next_power_of_two()
    }

    /// What the last bit of the fraction is worth, with this exponent field.
    pub fn step(self, exponent: u32) -> f64 {
        let bias = (1 << (self.exponent_bits - 1)) - i32::from(self.specials != Specials::Fnuz);
        2f64.powi(exponent.max(1) as i32 - bias - self.fraction_bits as i32)
    }

    /// The value of the low bits of `raw`.
    pub fn value(self, raw: u32) -> f32 {
        let sign = 1 << (self.bits() - 1);
        let (is_negative, rest, one) = (raw & sign != 0, raw % sign, 1 << self.fraction_bits);
        let (exponent, fraction) = (rest / one, rest % one);
        let magnitude = match self.specials {
            Specials::Ieee if rest == sign - one => f32::INFINITY,
            Specials::Ieee if rest > sign - one => f32::NAN,
            Specials::Nan if rest == sign - 1 => f32::NAN,
            Specials::Fnuz if is_negative && rest == 0 => f32::NAN,
            _ => (f64::from(fraction + exponent.min(1) * one) * self.step(exponent)) as f32,
        };
        if is_negative { -magnitude } else { magnitude }
    }

    /// The nearest of its values, as HIP converts: past the greatest, 16 bits give infinity and fewer saturate.
    pub fn round(self, value: f64) -> f32 {
        let descending = (0..1 << (self.bits() - 1)).rev().map(|raw| self.value(raw));
        let greatest = descending
            .into_iter()
            .find(|it| it.is_finite())
            .unwrap_or(0.0);
        let mut steps = (1..1 << self.exponent_bits).map(|exponent| self.step(exponent));
        let step = steps.find(|step| value.abs() < step * f64::from(2 << self.fraction_bits));
        match step.map_or(value, |step| (value / step).round_ties_even() * step) as f32 {
            it if it.abs() > greatest && self.bits() == 16 => f32::INFINITY.copysign(it),
            it => it.clamp(-greatest, greatest),
        }
    }
}

/// What a type holds: one, two or four numbers, with the first in the lowest bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pack {
    pub format: Format,
    pub count: u32,
}

impl Pack {
    /// What its numbers are called.
    pub const MEMBERS: [&str; 4] = ["x", "y", "z", "w"];

    /// Each with the name of HIP's type for it.
    pub fn all() -> impl Iterator<Item = (String, Self)> {
        let wide = [
            ("__half", Format::HALF, 1),
            ("__half2", Format::HALF, 2),
            ("__hip_bfloat16", Format::BFLOAT16, 1),
            ("__hip_bfloat162", Format::BFLOAT16, 2),
        ];
        let narrow = [
            ("e4m3", Format::E4M3),
            ("e5m2", Format::E5M2),
            ("e4m3_fnuz", Format::E4M3_FNUZ),
            ("e5m2_fnuz", Format::E5M2_FNUZ),
            ("e2m3", Format::new(2, 3, Specials::None)),
            ("e3m2", Format::new(3, 2, Specials::None)),
            ("e2m1", Format::new(2, 1, Specials::None)),
        ];
        let narrow = narrow.into_iter().flat_map(|(name, format)| {
            [("", 1), ("x2", 2), ("x4", 4)].map(|(times, count)| {
                (
                    format!("__hip_fp{}{times}_{name}", format.bits()),
                    format,
                    count,
                )
            })
        });
        let all = wide
            .map(|(name, format, count)| (name.to_owned(), format, count))
            .into_iter()
            .chain(narrow);
        all.map(|(name, format, count)| (name, Self { format, count }))
    }

    /// By a name that a user may type: HIP's, with or without its prefix.
    pub fn named(name: &str) -> Option<Self> {
        let name = match name.trim_start_matches('_').trim_start_matches("hip_") {
            "Float16" | "fp16" => "half",
            "bf16" => "bfloat16",
            other => other,
        };
        let is_its = |own: &str| own.trim_start_matches('_').trim_start_matches("hip_") == name;
        Self::all()
            .find(|(own, _)| is_its(own))
            .map(|(_, pack)| pack)
    }

    pub fn bytes(self) -> u64 {
        (self.count * self.format.stride()).div_ceil(8).into()
    }

    /// Its numbers, from the bits of the whole.
    pub fn values(self, raw: u32) -> impl Iterator<Item = f32> {
        (0..self.count).map(move |index| self.format.value(raw >> (index * self.format.stride())))
    }
}

impl Entry<'_> {
    /// The small floats that this type is, by the names that compilers, HIP, rocBLAS and PyTorch use.
    pub fn pack(self) -> Option<Pack> {
        let size = self.number(gimli::DW_AT_byte_size);
        (size <= Some(4) && (self.is_record() || self.encoding() == Some(gimli::DW_ATE_float)))
            .then_some(())?;
        let format = match (self.name()?, self.parent()?.name()) {
            ("__bf16", _) | ("rocblas_bfloat16", _) | ("BFloat16", Some("c10")) => Format::BFLOAT16,
            _ if !self.is_record() => Format::HALF,
            ("Half", Some("c10")) => Format::HALF,
            ("Float8_e4m3fn", Some("c10")) => Format::E4M3,
            ("Float8_e5m2", Some("c10")) => Format::E5M2,
            ("Float8_e4m3fnuz", Some("c10")) => Format::E4M3_FNUZ,
            ("Float8_e5m2fnuz", Some("c10")) => Format::E5M2_FNUZ,
            (name, _) => {
                let is_hips = ["__half", "__hip_bf", "__hip_fp", "hip_bf"]
                    .iter()
                    .any(|it| name.starts_with(it));
                let pack = is_hips.then(|| Pack::named(name.trim_end_matches("_raw")))?;
                return pack.filter(|it| size.is_none_or(|size| size == it.bytes()));
            }
        };
        Some(Pack { format, count: 1 }).filter(|it| size.is_none_or(|size| size == it.bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format(name: &str) -> Format {
        Pack::named(name).unwrap().format
    }

    #[test]
    fn each_format_has_the_least_and_greatest_numbers_of_its_specification() {
        for (name, least, greatest, nans) in [
            ("half", 2f32.powi(-24), 65504.0, 2046),
            (
                "bf16",
                f32::from_bits(1 << 16),
                f32::from_bits(0x7f7f << 16),
                254,
            ),
            ("fp8_e4m3", 2f32.powi(-9), 448.0, 2),
            ("fp8_e5m2", 2f32.powi(-16), 57344.0, 6),
            ("fp8_e4m3_fnuz", 2f32.powi(-10), 240.0, 1),
            ("fp8_e5m2_fnuz", 2f32.powi(-17), 57344.0, 1),
            ("fp6_e2m3", 0.125, 7.5, 0),
            ("fp6_e3m2", 0.0625, 28.0, 0),
            ("fp4_e2m1", 0.5, 6.0, 0),
        ] {
            let all = (0..1 << format(name).bits()).map(|raw| format(name).value(raw));
            let most = all.clone().filter(|it| it.is_finite()).fold(0.0, f32::max);
            let found = (
                format(name).value(1),
                most,
                all.filter(|it| it.is_nan()).count(),
            );
            assert_eq!(found, (least, greatest, nans), "{name}");
        }
    }

    #[test]
    fn rounding_goes_to_even_and_only_sixteen_bits_overflow() {
        let rounded = [2.5, 3.5, 0.25, -100.0].map(|it| format("fp4_e2m1").round(it));
        assert_eq!(rounded, [2.0, 4.0, 0.0, -6.0]);
        assert_eq!(
            [65519.0, 65520.0].map(|it| Format::HALF.round(it)),
            [65504.0, f32::INFINITY]
        );
        assert!(Format::BFLOAT16.round(f64::NAN).is_nan());
    }
}
