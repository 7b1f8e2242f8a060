//! Which names a topic, a group or a router may have.

use crate::{ApiError, excerpt};

const MAX_NAME_BYTES: usize = 255;
const SIGNS: &str = "._:-";

/// What [`check_name`] allows, for schemas.
pub const NAME_PATTERN: &str = "^[A-Za-z0-9][A-Za-z0-9._:-]{0,254}$";
/// What [`check_router_name`] allows, for schemas.
pub const ROUTER_NAME_PATTERN: &str = "^[A-Za-z0-9][A-Za-z0-9._:>-]{0,254}$";

/// Checks the name of a topic. `what` says where the name came from, for the error.
pub fn check_name(what: &str, name: &str) -> Result<(), ApiError> {
    check(what, name, SIGNS)
}

/// A router's name may also hold `>`, as in `orders->audit`.
pub fn check_router_name(what: &str, name: &str) -> Result<(), ApiError> {
    check(what, name, "._:>-")
}

pub(crate) fn is_name(name: &str) -> bool {
    is_made_of(name, SIGNS)
}

fn is_made_of(name: &str, signs: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || signs.as_bytes().contains(&byte))
}

fn check(what: &str, name: &str, signs: &str) -> Result<(), ApiError> {
    if is_made_of(name, signs) {
        return Ok(());
    }
    Err(ApiError::invalid(format!(
        "{what} {:?} is not a valid name: use a letter or digit, then up to 254 of A-Za-z0-9{signs}",
        excerpt(name)
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_documented_rule() {
        for good in ["a", "7", "room:1.a_b-c", &"x".repeat(255)] {
            assert!(check_name("topic", good).is_ok(), "{good}");
        }
        for bad in ["", "-a", ".", "a/b", "a>b", "a b", "é", "a\n", &"x".repeat(256)] {
            assert!(check_name("topic", bad).is_err(), "{bad}");
        }
    }
}
