//! What a vector instruction computes, apart from where its operands are.

use super::{division, integer, real, wide};
use crate::Vector;
use crate::number::{Type, lanes_of};
use crate::operand::{ZEROS, pack};

/// `v_div_fmas` has the most: three numbers and VCC.
pub(super) const MAX_SOURCES: usize = 4;

/// The words of each source. A narrow source's high word means nothing.
pub(super) struct Inputs<'a> {
    pub low: [&'a Vector; MAX_SOURCES],
    pub high: [&'a Vector; MAX_SOURCES],
}

impl Default for Inputs<'_> {
    #[inline(always)]
    fn default() -> Self {
        Self {
            low: [&ZEROS; MAX_SOURCES],
            high: [&ZEROS; MAX_SOURCES],
        }
    }
}

impl Inputs<'_> {
    #[inline(always)]
    pub fn get(&self, source: usize, lane: usize) -> u64 {
        u64::from(self.low[source][lane]) | u64::from(self.high[source][lane]) << 32
    }
}

/// The words of the result, and a carry or a comparison's truth.
#[repr(C, align(64))]
pub(super) struct Outputs {
    pub low: Vector,
    pub high: Vector,
    pub flag: [bool; 64],
}

impl Outputs {
    pub fn get(&self, lane: usize) -> u64 {
        u64::from(self.low[lane]) | u64::from(self.high[lane]) << 32
    }

    #[inline(always)]
    pub fn set(&mut self, lane: usize, value: u64) {
        (self.low[lane], self.high[lane]) = (value as u32, (value >> 32) as u32);
    }
}

/// How an operation takes part in denormal modes and arithmetic exceptions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Numerics {
    /// It ignores both.
    Exact,
    Arithmetic,
    /// Arithmetic, and a source of zero is a division by zero.
    Pole,
    /// A source of zero is an integer division by zero, and nothing else is raised.
    IntegerPole,
    /// Arithmetic that ends the division of the third source by the second.
    Quotient,
}

/// The sources of one lane, each extended by its type.
pub(super) type Arguments = [u64; MAX_SOURCES];

/// Computes every lane, in a loop that the compiler turns into vector code.
pub(super) type WideKernel = Box<dyn Fn(&Inputs<'_>, &mut Outputs) + Send + Sync>;
/// Computes one lane's result and flag.
type LaneKernel = Box<dyn Fn(Arguments) -> (u64, bool) + Send + Sync>;

pub(super) enum Kernel {
    Wide(WideKernel),
    Lane(LaneKernel),
    /// The first gives the usual result, and flags the lanes that need the second.
    Mostly(WideKernel, LaneKernel),
}

pub(super) struct Operation {
    pub sources: Vec<Type>,
    pub result: Option<Type>,
    pub sets_flag: bool,
    pub numerics: Numerics,
    pub kernel: Kernel,
}

impl Operation {
    /// The operation for a mnemonic without `v_`. With `saturate`, integer results do.
    pub fn named(name: &str, saturate: bool) -> Option<Self> {
        if let Some(operation) = integer::without_carry(name).filter(|_| !saturate) {
            return Some(operation);
        }
        let name = name.replace("_num_", "_").replace("_nc_", "_");
        let saturating = if saturate {
            integer::saturating(&name)
        } else {
            None
        };
        saturating
            .or_else(|| wide::operation(&name))
            .or_else(|| division::operation(&name))
            .or_else(|| real::operation(&name))
            .or_else(|| integer::operation(&name))
    }

    pub fn new(sources: &[Type], result: Option<Type>, sets_flag: bool, kernel: Kernel) -> Self {
        let floats = sources.iter().chain(&result).any(|ty| ty.is_float());
        let numerics = if floats {
            Numerics::Arithmetic
        } else {
            Numerics::Exact
        };
        Self {
            sources: sources.to_vec(),
            result,
            sets_flag,
            numerics,
            kernel,
        }
    }

    /// An operation that is computed one active lane at a time.
    pub fn lanewise(
        sources: &[Type],
        result: Type,
        compute: impl Fn(Arguments) -> u64 + Send + Sync + 'static,
    ) -> Self {
        let kernel = Kernel::Lane(Box::new(move |arguments| (compute(arguments), false)));
        Self::new(sources, Some(result), false, kernel)
    }

    /// Like [`Self::lanewise`], for an operation that also gives a flag.
    pub fn flagging(
        sources: &[Type],
        result: Option<Type>,
        compute: impl Fn(Arguments) -> (u64, bool) + Send + Sync + 'static,
    ) -> Self {
        Self::new(sources, result, true, Kernel::Lane(Box::new(compute)))
    }

    pub fn with(self, numerics: Numerics) -> Self {
        Self { numerics, ..self }
    }

    /// Puts a wide operation before a lanewise one, which gets only the lanes that it flags.
    pub fn usually(self, usual: Self) -> Self {
        let kernel = match (usual.kernel, self.kernel) {
            (Kernel::Wide(usual), Kernel::Lane(rest)) => Kernel::Mostly(usual, rest),
            (_, kernel) => kernel,
        };
        Self { kernel, ..self }
    }

    /// Computes at least these lanes.
    #[inline(always)]
    pub fn apply(&self, inputs: &Inputs<'_>, lanes: u64, outputs: &mut Outputs) {
        match &self.kernel {
            Kernel::Wide(kernel) => kernel(inputs, outputs),
            Kernel::Lane(kernel) => self.apply_lanewise(kernel, inputs, lanes, outputs),
            Kernel::Mostly(usual, kernel) => {
                usual(inputs, outputs);
                self.apply_lanewise(kernel, inputs, lanes & pack(&outputs.flag), outputs);
            }
        }
    }

    #[inline(never)]
    fn apply_lanewise(
        &self,
        kernel: &LaneKernel,
        inputs: &Inputs<'_>,
        lanes: u64,
        outputs: &mut Outputs,
    ) {
        for lane in lanes_of(lanes) {
            let mut arguments = [0; MAX_SOURCES];
            for (index, (argument, ty)) in arguments.iter_mut().zip(&self.sources).enumerate() {
                *argument = ty.extend(inputs.get(index, lane));
            }
            let (value, flag) = kernel(arguments);
            outputs.set(lane, value);
            outputs.flag[lane] = flag;
        }
    }
}
