//! The metadata note of a code object: its kernels and their arguments.

use std::collections::HashMap;

use rmpv::ValueRef;

/// rmpv spends two levels for each map or array; the note has five of those.
const MOST_DEPTH: usize = 32;

/// What the note says of one kernel.
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// The bytes of LDS that its static variables take.
    pub group_segment_fixed_size: u32,
    /// The arguments that the source declares, in order.
    pub arguments: Vec<Argument>,
}

/// A kernel argument's place in the kernarg segment.
#[derive(Clone, Copy, Debug)]
pub struct Argument {
    pub offset: u64,
    pub size: u64,
    /// Whether it is a pointer to global memory.
    pub is_pointer: bool,
}

/// The kernels of a MessagePack note, by symbol name. None if the note is malformed.
pub fn kernels(mut note: &[u8]) -> Option<HashMap<String, Kernel>> {
    let root = rmpv::decode::read_value_ref_with_max_depth(&mut note, MOST_DEPTH).ok()?;
    let kernels = field(&root, "amdhsa.kernels")?.as_array()?;
    kernels.iter().map(kernel).collect()
}

fn kernel(value: &ValueRef<'_>) -> Option<(String, Kernel)> {
    let name = text(field(value, ".symbol")?)?.strip_suffix(".kd")?;
    let mut arguments = Vec::new();
    for argument in field(value, ".args")
        .and_then(ValueRef::as_array)
        .into_iter()
        .flatten()
    {
        let kind = text(field(argument, ".value_kind")?)?;
        if !kind.starts_with("hidden_") {
            arguments.push(Argument {
                offset: field(argument, ".offset")?.as_u64()?,
                size: field(argument, ".size")?.as_u64()?,
                is_pointer: kind == "global_buffer",
            });
        }
    }
    let lds = field(value, ".group_segment_fixed_size")?.as_u64()?;
    let kernel = Kernel {
        group_segment_fixed_size: lds.try_into().ok()?,
        arguments,
    };
    Some((name.to_owned(), kernel))
}

fn field<'v, 'a>(map: &'v ValueRef<'a>, name: &str) -> Option<&'v ValueRef<'a>> {
    let ValueRef::Map(fields) = map else {
        return None;
    };
    let (_, value) = fields.iter().find(|(key, _)| text(key) == Some(name))?;
    Some(value)
}

fn text<'v>(value: &'v ValueRef<'_>) -> Option<&'v str> {
    match value {
        ValueRef::String(text) => text.as_str(),
        _ => None,
    }
}
