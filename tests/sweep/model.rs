//! What each variable of `sweep.hip` holds, worked out without a compiler or a debugger.

use std::collections::HashMap;

/// The lanes that the sample launches.
pub const LANES: i64 = 32;
const ROUNDS: i64 = 2;

/// Each value that a variable takes in one call, as the list of its scalars.
pub type Values = Vec<Vec<f64>>;

/// One call of a function by one lane.
pub struct Call {
    pub function: &'static str,
    /// Those that the call gives a value.
    pub variables: HashMap<&'static str, Values>,
    /// The call that it makes.
    pub callee: Option<Box<Call>>,
    pub result: i64,
}

impl Call {
    fn new(function: &'static str, result: i64, scalars: &[(&'static str, i64)]) -> Self {
        let once = |&(name, value): &(_, i64)| (name, vec![vec![value as f64]]);
        Self {
            function,
            variables: scalars.iter().map(once).collect(),
            callee: None,
            result,
        }
    }

    fn with(mut self, name: &'static str, values: Values) -> Self {
        self.variables.insert(name, values);
        self
    }

    fn calling(mut self, callee: Self) -> Self {
        self.callee = Some(Box::new(callee));
        self
    }
}

fn leaf(count: i64, weight: i64) -> Call {
    let product = count * 7;
    let scalars = [("count", count), ("weight", weight), ("product", product)];
    Call::new("leaf", product + weight / 2, &scalars).with("half", vec![vec![weight as f64 / 2.0]])
}

fn inlined(value: i64) -> Call {
    let doubled = value * 2;
    let callee = leaf(doubled, value);
    let scalars = [("value", value), ("doubled", doubled)];
    Call::new("inlined", callee.result - doubled, &scalars).calling(callee)
}

fn descend(depth: i64, seed: i64) -> Call {
    let mixed = seed * 3 + depth;
    let mut scalars = vec![("depth", depth), ("seed", seed), ("mixed", mixed)];
    if depth == 0 {
        let callee = inlined(mixed);
        return Call::new("descend", callee.result, &scalars).calling(callee);
    }
    let callee = descend(depth - 1, mixed);
    scalars.push(("below", callee.result));
    Call::new("descend", callee.result / 2 + mixed, &scalars).calling(callee)
}

/// The kernel's call for one lane, given the address of its output.
pub fn sweep(lane: i64, out: i64) -> Call {
    let (low, high, row) = (lane + 100, lane * 10_000_000_000, [lane * lane, -lane]);
    let (side, callee) = match lane % 2 {
        0 => ("even", leaf(low, 9)),
        _ => ("odd", descend(ROUNDS - 1, lane)),
    };
    let mut totals = vec![1, callee.result];
    for element in row {
        totals.push(totals[totals.len() - 1] * 3 + element);
    }
    let scalars = [
        ("out", out),
        ("rounds", ROUNDS),
        ("lane", lane),
        (side, callee.result),
    ];
    let result = (totals[totals.len() - 1] + high / 1024) as i32;
    Call::new("sweep", result.into(), &scalars)
        .with("pair", vec![vec![low as f64, high as f64]])
        .with("row", vec![row.map(|element| element as f64).to_vec()])
        .with(
            "total",
            totals.iter().map(|&total| vec![total as f64]).collect(),
        )
        .with(
            "round",
            (0..=ROUNDS).map(|round| vec![round as f64]).collect(),
        )
        .calling(callee)
}
