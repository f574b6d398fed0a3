//! The three file formats.

pub(crate) mod dotenv;
pub(crate) mod toml;
pub(crate) mod yaml;
mod yaml_scalar;
