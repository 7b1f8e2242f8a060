//! Reading all of an extent from the disk, past the cache, to see what is still sound.

use topics_protocol::Seq;

use super::extent::Extent;
use super::reader::{DataReader, unreadable};
use crate::core::StorageError;
use crate::format::{Block, Index, Piece, Span, codec};

pub(crate) struct Unreadable {
    /// The records that it takes with it. A tag page takes none, since the blocks hold the tags too.
    pub records: Option<Span>,
    /// Where its bytes are, and how many.
    pub place: (u64, u64),
    pub error: StorageError,
}

pub(crate) type Checked = Result<Block, Unreadable>;

impl DataReader {
    /// Gives `found` each sound block and each damaged piece. An error is one that says nothing of
    /// the data, such as a lack of permission.
    pub fn check(
        &self,
        extent: &Extent,
        mut found: impl FnMut(Checked),
    ) -> Result<(), StorageError> {
        let sort = |error, records, place| match error {
            StorageError::Corrupt { .. } => Ok(Err(Unreadable { records, place, error })),
            other => Err(other),
        };
        let place = |piece: Piece| (piece.offset, u64::from(piece.length));
        let whole = extent.span();
        let placement = extent.placement;
        let index = self.read(extent, whole, placement.index).and_then(|bytes| {
            codec::take::<Index>(&mut &bytes[..])
                .map_err(|problem| unreadable(extent, whole, &problem))
        });
        let index = match index {
            Ok(index) => index,
            Err(error) => {
                let end = placement.index.offset.saturating_add(placement.index.length.into());
                let all = (end.saturating_sub(placement.size_bytes), placement.size_bytes);
                return sort(error, Some(whole), all).map(found);
            }
        };
        for &(span, piece) in &index.blocks {
            let block = self.read_block(extent, span, piece).and_then(|block| {
                if block.is_as_described() {
                    Ok(block)
                } else {
                    Err(unreadable(extent, span, "the block is not as its index says"))
                }
            });
            found(block.map(Ok).or_else(|error| sort(error, Some(span), place(piece)))?);
        }
        for piece in index.tag_pages.iter().map(|page| page.piece) {
            if let Err(error) = self.read(extent, whole, piece) {
                found(sort(error, None, place(piece))?);
            }
        }
        Ok(())
    }
}

impl Block {
    pub fn is_as_described(&self) -> bool {
        let mut spans = self.records_above(Seq::ZERO).map(|stamped| stamped.span());
        let first = spans.next();
        let join = |sum: Span, next: Span| (sum.last_seq < next.first_seq).then(|| sum.then(next));
        first.and_then(|first| spans.try_fold(first, join)) == Some(self.span)
    }
}
