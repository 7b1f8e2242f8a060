//! An extent's tag table: `(tag, seq, size)` entries, sorted, in pages that the index lists by their
//! first tag. It finds a tag's records without reading any block.

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use topics_protocol::{Seq, TagMatch};

use super::block::Block;
use super::codec;
use super::extent::Piece;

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
    let records = blocks.iter().flat_map(|block| block.records_above(Seq::ZERO));
    let mut entries: Vec<_> = records
        .filter_map(|stamped| Some((stamped.record.tag?, stamped.seq, stamped.record.size_bytes())))
        .collect();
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
        if wanted.matches(tag) {
            found(seq, size_bytes);
        }
    }
    Ok(())
}
