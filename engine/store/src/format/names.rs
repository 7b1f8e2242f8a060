//! The names of the files in a data directory.

pub(crate) const MANIFEST: &str = "MANIFEST";
/// A new manifest is written under this name, and then renamed.
pub(crate) const MANIFEST_DRAFT: &str = "MANIFEST.draft";
/// Holds a position that the log was synced to.
pub(crate) const SYNC_MARKER: &str = "SYNCED";
/// While a file of this name is there, the directory holds only part of a backup.
pub(crate) const RESTORING: &str = "RESTORING";
/// Says which archives the volume has written to.
pub(crate) const MEMBERSHIP: &str = "ARCHIVE";
pub(crate) const MEMBERSHIP_DRAFT: &str = "ARCHIVE.draft";
/// A data file is downloaded under this name, and then renamed.
pub(crate) const DOWNLOAD_DRAFT: &str = "DOWNLOAD.draft";
/// What a repair or a recovery from the archive has taken out of use has a name that starts so.
pub(crate) const SET_ASIDE: &str = "set-aside";
/// Each segment of the log is named for the position at which it starts.
pub(crate) const SEGMENTS: Numbered = Numbered("log");
pub(crate) const DATA_FILES: Numbered = Numbered("data");

/// A family of files that differ by a number.
pub(crate) struct Numbered(pub &'static str);

impl Numbered {
    pub fn name(&self, number: u64) -> String {
        format!("{number:020}.{}", self.0)
    }

    /// The numbers of this family's files among `names`, ascending.
    pub fn among(&self, names: &[String]) -> Vec<u64> {
        let number_of = |name: &String| {
            let number = name.split_once('.')?.0.parse().ok()?;
            (self.name(number) == *name).then_some(number)
        };
        let mut numbers: Vec<u64> = names.iter().filter_map(number_of).collect();
        numbers.sort_unstable();
        numbers
    }
}
