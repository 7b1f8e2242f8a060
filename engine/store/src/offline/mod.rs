//! Work on a directory itself, with no running [`Store`](crate::Store): checking, repairing,
//! copying and restoring it.

mod export;
mod give_up;
mod image;
mod lenient;
mod repair;
mod restore;
mod verify;

use std::sync::Arc;

pub use self::image::{Image, Part};
pub use self::verify::{Finding, Report};
use crate::core::Options;
use crate::platform::{Clock, Disk};

/// A directory that no engine is using.
#[derive(Clone)]
pub struct Directory {
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
    pub options: Options,
}

/// Is told how many bytes are done, and of how many.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);
