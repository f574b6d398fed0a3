//! The values that a keeper's clients must redact too.

use crate::Plan;

pub(crate) fn values(_: &Plan) -> Vec<(String, String)> {
    sandtest_spec::redact::registered()
}
