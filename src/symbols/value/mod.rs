//! Values of variables as one lane sees them, and C-like expressions over them.

mod evaluate;
mod names;
mod number;
mod object;
mod show;
mod syntax;
#[cfg(test)]
mod tests;

pub use evaluate::ValueError;
pub use show::{Value, locals};
pub use syntax::{Expression, SyntaxError};
