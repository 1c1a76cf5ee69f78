//! A module for each fuzz target.

pub mod authentication;
pub mod controller;
pub mod files;
pub mod host;
pub mod parsers;
pub mod registration;
pub mod tcp;
pub mod tls;
mod volumes;
