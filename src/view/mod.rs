//! view
pub mod carrier;
