//! Bit fields of 32-bit hardware words.

/// A run of bits in a 32-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// The lowest bit.
    pub low: u32,
    /// The highest bit, inclusive.
    pub high: u32,
}

impl Field {
    /// The bits that AMD's manuals write as `[high:low]`.
    pub const fn bits(high: u32, low: u32) -> Self {
        Self { low, high }
    }

    /// A single bit.
    pub const fn bit(bit: u32) -> Self {
        Self::bits(bit, bit)
    }

    /// The largest value that fits.
    pub const fn max(self) -> u32 {
        u32::MAX >> (31 - (self.high - self.low))
    }

    /// The field's bits, in place.
    pub const fn mask(self) -> u32 {
        self.max() << self.low
    }

    /// The field's value in `word`.
    pub const fn get(self, word: u32) -> u32 {
        (word >> self.low) & self.max()
    }

    /// The field's value in `word`, as two's complement.
    pub const fn get_signed(self, word: u32) -> i32 {
        ((word << (31 - self.high)) as i32) >> (31 - self.high + self.low)
    }

    /// Whether any of the field's bits is set in `word`.
    pub const fn is_set(self, word: u32) -> bool {
        word & self.mask() != 0
    }

    /// A word that holds only `value` in this field. Bits that do not fit are dropped.
    pub const fn place(self, value: u32) -> u32 {
        (value & self.max()) << self.low
    }

    /// Replaces the field's value in `word`.
    pub fn set(self, word: &mut u32, value: impl Into<u32>) {
        *word = (*word & !self.mask()) | self.place(value.into());
    }
}
