//! Checking one size in a request against its limit.

use topics_protocol::{ApiError, ErrorCode};

use crate::settings::Limits;

/// The code to refuse with, the limit's name, and its value.
pub(crate) struct Limit(pub ErrorCode, pub &'static str, pub u64);

impl Limit {
    pub fn check(self, size: u64, what: impl FnOnce() -> String) -> Result<(), ApiError> {
        if size <= self.2 { Ok(()) } else { Err(self.exceeded(size, &what())) }
    }

    #[cold]
    fn exceeded(self, size: u64, what: &str) -> ApiError {
        let Limit(code, name, max) = self;
        let message = format!("{what} is {size}, above the {name} of {max}");
        ApiError::new(code, message).with_limit(name, max)
    }
}

pub(crate) fn check_node(
    node: Option<&str>,
    limits: &Limits,
    field: impl FnOnce() -> String,
) -> Result<(), ApiError> {
    let limit = Limit(ErrorCode::InvalidRequest, "max_node_bytes", limits.max_node_bytes);
    limit.check(node.map_or(0, str::len) as u64, || format!("the size of {}", field()))
}
