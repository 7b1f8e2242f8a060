//! An extent's tag table: `(tag, seq, size)` entries, sorted, in pages that the index lists by their
//! first tag. It finds a tag's records without reading any block.
//!
//! A scheduled job has one more entry, whose tag is [`TIME_MARK`] and then its time (u64, big-endian).
//! So the table also lists those jobs in the order in which they come due.

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use topics_protocol::{Seq, TagMatch};

use super::block::Block;
use super::codec;
use super::extent::Piece;

/// No UTF-8 text has this byte, so no tag begins with it.
const TIME_MARK: u8 = 0xff;

fn time_tag(due_ms: u64) -> [u8; 9] {
    let mut tag = [TIME_MARK; 9];
    tag[1..].copy_from_slice(&due_ms.to_be_bytes());
    tag
}

fn time_in(tag: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(tag.strip_prefix(&[TIME_MARK])?.try_into().ok()?))
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TagPage {
    first_tag: ByteBuf,
    pub(crate) piece: Piece,
}

/// Writes the table for `blocks` through `put`, a page at a time.
pub(crate) fn write_tag_table<E>(
    blocks: &[Block],
    page_bytes: usize,
    mut put: impl FnMut(&[u8]) -> Result<Piece, E>,
) -> Result<Vec<TagPage>, E> {
    let mut entries = Vec::new();
    let mut times = Vec::new();
    for stamped in blocks.iter().flat_map(|block| block.records_above(Seq::ZERO)) {
        entries
            .extend(stamped.record.tag.map(|tag| (tag, stamped.seq, stamped.record.size_bytes())));
        times.extend(stamped.due_ms().map(|due_ms| (time_tag(due_ms), stamped.seq)));
    }
    entries.extend(times.iter().map(|(tag, seq)| (&tag[..], *seq, 0)));
    entries.sort_unstable();

    let mut pages = Vec::new();
    let mut page = Vec::new();
    let mut entries = entries.into_iter().peekable();
    while let Some(&(first_tag, ..)) = entries.peek() {
        page.clear();
        while let Some((tag, seq, size_bytes)) = entries.next_if(|_| page.len() < page_bytes) {
            codec::encode_into(&mut page, &(Bytes::new(tag), seq, size_bytes));
        }
        pages.push(TagPage { first_tag: first_tag.to_vec().into(), piece: put(&page)? });
    }
    Ok(pages)
}

/// The pages that may hold a matching tag.
pub(crate) fn tag_pages_for<'a>(
    pages: &'a [TagPage],
    wanted: &'a TagMatch,
) -> impl Iterator<Item = Piece> {
    // The page before the first that starts at or above the tag may end with it.
    let first = pages.partition_point(|page| page.first_tag[..] < *wanted.lowest());
    let starting_with_it = pages[first..].iter().take_while(|page| wanted.matches(&page.first_tag));
    pages[..first].last().into_iter().chain(starting_with_it).map(|page| page.piece)
}

/// Gives `found` the seq and size of each matching entry of a page.
pub(crate) fn search_tag_page(
    mut page: &[u8],
    wanted: &TagMatch,
    found: &mut impl FnMut(Seq, u64),
) -> Result<(), String> {
    while !page.is_empty() {
        let (tag, seq, size_bytes): (&[u8], _, _) = codec::take(&mut page)?;
        if wanted.matches(tag) && time_in(tag).is_none() {
            found(seq, size_bytes);
        }
    }
    Ok(())
}

/// The pages that may hold a job which is due at this time or later.
pub(crate) fn time_pages_from(pages: &[TagPage], due_ms: u64) -> impl Iterator<Item = Piece> {
    let first = pages.partition_point(|page| page.first_tag[..] < time_tag(due_ms)[..]);
    pages[first.saturating_sub(1)..].iter().map(|page| page.piece)
}

/// Gives `found` the time and seq of each scheduled job of a page, until it returns false. Says whether it never did.
pub(crate) fn search_time_page(
    mut page: &[u8],
    found: &mut impl FnMut(u64, Seq) -> bool,
) -> Result<bool, String> {
    while !page.is_empty() {
        let (tag, seq, _): (&[u8], _, u64) = codec::take(&mut page)?;
        if time_in(tag).is_some_and(|due_ms| !found(due_ms, seq)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Gives `found` each tag of a page once.
pub(crate) fn for_each_tag(mut page: &[u8], found: &mut impl FnMut(&[u8])) -> Result<(), String> {
    let mut last = None;
    while !page.is_empty() {
        let (tag, ..): (&[u8], Seq, u64) = codec::take(&mut page)?;
        if last.replace(tag) != Some(tag) {
            found(tag);
        }
    }
    Ok(())
}
