//! The program as an operator runs it.

mod bad_input;
mod harness;
mod reload;
mod serve;
