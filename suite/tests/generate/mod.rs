//! The generators.

mod exam;
mod messages;
mod shrink;
mod strategies;
mod values;
