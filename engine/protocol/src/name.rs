use crate::{ApiError, excerpt};

const MAX_NAME_BYTES: usize = 255;

/// Checks the name of a topic. `what` says where the name came from, for the error.
pub fn check_name(what: &str, name: &str) -> Result<(), ApiError> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte);
    if name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(allowed)
    {
        return Ok(());
    }
    Err(ApiError::invalid(format!(
        "{what} {:?} is not a valid name: use a letter or digit, then up to 254 of A-Za-z0-9._:-",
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
        for bad in ["", "-a", ".", "a/b", "a b", "é", "a\n", &"x".repeat(256)] {
            assert!(check_name("topic", bad).is_err(), "{bad}");
        }
    }
}
