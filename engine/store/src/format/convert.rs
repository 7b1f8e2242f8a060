//! Conversions between a live struct and its stored twin.

/// Implements `From` both ways for two structs with the listed fields. The list must be complete,
/// so a new field on either side does not compile until someone has decided how it is stored.
macro_rules! stored_as {
    ($live:ident, $stored:ident, { $($field:ident),* $(,)? }) => {
        impl From<$live> for $stored {
            fn from($live { $($field),* }: $live) -> Self {
                $stored { $($field: $field.into()),* }
            }
        }

        impl From<$stored> for $live {
            fn from($stored { $($field),* }: $stored) -> Self {
                $live { $($field: $field.into()),* }
            }
        }
    };
}
