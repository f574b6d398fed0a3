//! The three file formats.

pub(crate) mod dotenv;
pub(crate) mod toml;
pub(crate) mod yaml;
mod yaml_scalar;

use crate::{Diagnostic, Span, limits};

fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::new(format!("values are nested more than {} deep", limits::DEPTH), span)
}
