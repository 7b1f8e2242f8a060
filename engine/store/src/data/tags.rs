//! An extent's tag table: `(tag, seq)` entries, sorted, in pages that the index lists by their
//! first tag. It finds a tag's records without reading any block.

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use topics_protocol::Seq;

use super::extent::Piece;
use crate::codec;
use crate::records::Block;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TagPage {
    first_tag: ByteBuf,
    piece: Piece,
}

/// Writes the table for `blocks` through `put`, a page at a time.
pub(super) fn write_table<E>(
    blocks: &[Block],
    page_bytes: usize,
    mut put: impl FnMut(&[u8]) -> Result<Piece, E>,
) -> Result<Vec<TagPage>, E> {
    let records = blocks.iter().flat_map(|block| block.records_above(Seq::ZERO));
    let mut entries: Vec<_> =
        records.filter_map(|stamped| Some((stamped.record.tag?, stamped.seq))).collect();
    entries.sort_unstable();

    let (mut pages, mut page) = (Vec::new(), Vec::new());
    let mut entries = entries.into_iter().peekable();
    while let Some(&(first_tag, _)) = entries.peek() {
        page.clear();
        while let Some((tag, seq)) = entries.next_if(|_| page.len() < page_bytes) {
            codec::encode_into(&mut page, &(Bytes::new(tag), seq));
        }
        pages.push(TagPage { first_tag: first_tag.to_vec().into(), piece: put(&page)? });
    }
    Ok(pages)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::{BlockBuilder, Run};
    use crate::{Batch, Record};

    #[test]
    fn the_table_lists_every_tagged_record_in_order() {
        let tags: Vec<_> = (0..100).map(|n| (n % 5 > 0).then(|| format!("t{}", n % 7))).collect();
        let mut batch = Batch::default();
        for tag in &tags {
            let tag = tag.as_deref().map(str::as_bytes);
            batch.push(Record { data: b"1", tag, ..Record::default() });
        }
        let run = Run { first_seq: Seq(1), ts: 0, totals: batch.totals, encoded: &batch.encoded };
        let mut builder = BlockBuilder::default();
        builder.push(run, usize::MAX, drop);

        let mut written = Vec::new();
        let pages = write_table(&[builder.seal().unwrap()], 32, |page| {
            written.push(page.to_vec());
            Ok::<_, ()>(Piece { offset: 0, length: 0, checksum: 0 })
        });

        let mut listed = Vec::new();
        for (page, bytes) in pages.unwrap().iter().zip(&written) {
            let (mut input, first) = (&bytes[..], listed.len());
            while !input.is_empty() {
                listed.push(codec::take::<(String, u64)>(&mut input).unwrap());
            }
            assert_eq!(listed[first].0.as_bytes(), &page.first_tag[..]);
        }
        let mut expected: Vec<_> =
            tags.into_iter().zip(1..).filter_map(|(tag, seq)| Some((tag?, seq))).collect();
        expected.sort();
        assert!(written.len() > 5);
        assert_eq!(listed, expected);
    }
}
