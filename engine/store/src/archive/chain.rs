//! Reading the chain, putting a fence at its end, and adding links to it.
//!
//! No promise here depends on time. A writer may stall for however long between any two requests.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::future::join;

use super::error::ArchiveError;
use super::objects::{Listed, Objects};
use crate::format::{
    CHAIN_FOLDER, CHAIN_HINT, ChainContents, LINK_HEADER_BYTES, LinkHeader, LinkKind, PROBE,
    Position, decode_link, decode_link_header, encode_link, link_name, link_number,
};

/// How often one link is tried while the server answers "try again".
const TRIES_FOR_A_LINK: usize = 5;
/// How often a fence is tried against a writer that keeps getting the next number first.
const TRIES_FOR_A_FENCE: usize = 300;

/// The chain's last link, and what the chain holds up to there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tip {
    pub number: u64,
    pub header: LinkHeader,
    pub contents: ChainContents,
}

/// The links after this number, or all of them, by number.
pub(crate) async fn list_links(
    objects: &dyn Objects,
    after: Option<u64>,
) -> Result<BTreeMap<u64, Listed>, ArchiveError> {
    let listed = objects.list(CHAIN_FOLDER, after.map(link_name).as_deref()).await?;
    let numbered = listed.into_iter().filter_map(|link| Some((link_number(&link.name)?, link)));
    Ok(numbered.filter(|(number, _)| Some(*number) > after).collect())
}

pub(crate) fn is_fence(link: &Listed) -> bool {
    link.size_bytes == LINK_HEADER_BYTES as u64
}

pub(crate) async fn find_header(
    objects: &dyn Objects,
    number: u64,
) -> Result<Option<LinkHeader>, ArchiveError> {
    let name = link_name(number);
    let Some(bytes) = objects.get(&name, Some(0..LINK_HEADER_BYTES as u64)).await? else {
        return Ok(None);
    };
    let (header, _) =
        decode_link_header(&bytes).map_err(|problem| ArchiveError::damaged(&name, problem))?;
    Ok(Some(header))
}

pub(crate) fn missing_link(number: u64) -> ArchiveError {
    ArchiveError::damaged(&link_name(number), "it is missing")
}

/// A link's header and its body.
pub(crate) async fn read_link(
    objects: &dyn Objects,
    number: u64,
) -> Result<(LinkHeader, Bytes), ArchiveError> {
    let name = link_name(number);
    let bytes = objects.get(&name, None).await?.ok_or_else(|| missing_link(number))?;
    let (header, body) =
        decode_link(&bytes).map_err(|problem| ArchiveError::damaged(&name, problem))?;
    Ok((header, bytes.slice_ref(body)))
}

pub(crate) async fn tip_at(objects: &dyn Objects, number: u64) -> Result<Tip, ArchiveError> {
    let read =
        async |number| find_header(objects, number).await?.ok_or_else(|| missing_link(number));
    let header = read(number).await?;
    let mut earlier = (number, header);
    loop {
        match earlier.1.contents {
            _ if earlier.1.store != header.store => {
                return Err(ArchiveError::OtherStore(earlier.1.store.0));
            }
            Some(contents) => return Ok(Tip { number, header, contents }),
            None => {
                let before = earlier.0.checked_sub(1).ok_or(ArchiveError::Incomplete)?;
                earlier = (before, read(before).await?);
            }
        }
    }
}

/// `None` if there is no chain.
pub(crate) async fn find_tip(objects: &dyn Objects) -> Result<Option<Tip>, ArchiveError> {
    let hint = objects.get(CHAIN_HINT, None).await?;
    let recent = hint.and_then(|text| str::from_utf8(&text).ok()?.trim().parse::<u64>().ok());
    let mut links = list_links(objects, recent.and_then(|recent| recent.checked_sub(1))).await?;
    if links.is_empty() && recent.is_some() {
        links = list_links(objects, None).await?;
    }
    match links.last_key_value() {
        Some((&number, _)) => tip_at(objects, number).await.map(Some),
        None => Ok(None),
    }
}

/// Some servers accept the condition of a write and ignore it. On those, a fence would stop nobody.
pub(crate) async fn check_conditional_writes(objects: &dyn Objects) -> Result<(), ArchiveError> {
    let content =
        Bytes::from_static(b"topics writes this twice, to see that the second write is refused\n");
    let mut has_created = false;
    for _ in 0..TRIES_FOR_A_LINK {
        if objects.create(PROBE, content.clone()).await? {
            if has_created {
                return Err(ArchiveError::NoConditionalWrites);
            }
            has_created = true;
        } else if has_created || objects.get(PROBE, None).await?.is_some() {
            return Ok(());
        }
    }
    Err(keeps_asking_to_retry())
}

fn keeps_asking_to_retry() -> ArchiveError {
    ArchiveError::Unreachable("the server keeps asking for a write to be tried again".into())
}

/// Writes a link, and says whether that number now holds this writer's link or another's.
async fn create_link(
    objects: &dyn Objects,
    number: u64,
    writer: u64,
    bytes: &Bytes,
) -> Result<bool, ArchiveError> {
    for _ in 0..TRIES_FOR_A_LINK {
        if objects.create(&link_name(number), bytes.clone()).await? {
            return Ok(true);
        }
        // An earlier try that seemed to fail may have got through. If nothing is there at all, the
        // refusal only meant "try again".
        if let Some(found) = find_header(objects, number).await? {
            return Ok(found.writer == writer);
        }
    }
    Err(keeps_asking_to_retry())
}

/// A slow writer's fence can land on a number that has been used and cleaned up since it looked. It
/// has then stopped nobody, and there are later links.
async fn is_last(objects: &dyn Objects, number: u64) -> Result<bool, ArchiveError> {
    Ok(list_links(objects, Some(number)).await?.is_empty())
}

/// Puts a fence after the last link. `decide` is shown that link, and gives the fence's header or refuses.
pub(crate) async fn put_fence(
    objects: &dyn Objects,
    mut decide: impl FnMut(Option<&Tip>) -> Result<LinkHeader, ArchiveError>,
    mut may_race: impl FnMut(&LinkHeader) -> bool,
) -> Result<Tip, ArchiveError> {
    for _ in 0..TRIES_FOR_A_LINK {
        let tip = find_tip(objects).await?;
        let header = decide(tip.as_ref())?;
        let number = tip.map_or(0, |tip| tip.number + 1);
        let bytes = encode_link(&header, &[]).into();
        if create_link(objects, number, header.writer, &bytes).await?
            && is_last(objects, number).await?
        {
            return tip_at(objects, number).await;
        }
        if may_race(&header) {
            return race_for_fence(objects, header, number).await;
        }
    }
    Err(ArchiveError::Unreachable("another engine keeps writing to it".into()))
}

/// A busy writer adds a link in every round trip, so reading its last one first would always be too
/// slow. This fence says nothing of the links before it, and is sent while the next free number is
/// being looked for. No number is ever skipped, or the old writer could still fill it.
async fn race_for_fence(
    objects: &dyn Objects,
    header: LinkHeader,
    mut number: u64,
) -> Result<Tip, ArchiveError> {
    let bytes =
        Bytes::from(encode_link(&LinkHeader { is_closed: false, contents: None, ..header }, &[]));
    for _ in 0..TRIES_FOR_A_FENCE {
        let name = link_name(number);
        let (created, listed) =
            join(objects.create(&name, bytes.clone()), list_links(objects, number.checked_sub(1)))
                .await;
        if created? && is_last(objects, number).await? {
            return tip_at(objects, number).await;
        }
        number = listed?.last_key_value().map_or(number, |(last, _)| last + 1);
    }
    Err(ArchiveError::Unreachable("another engine keeps writing to it".into()))
}

/// The end of the chain, for the one writer that may add to it.
pub(crate) struct ChainWriter {
    pub tip: Tip,
    /// A link that was sent, with no answer that says what became of it. It must be sent again
    /// unchanged before any other, since it may yet arrive.
    in_doubt: Option<(LinkHeader, Bytes)>,
    /// The link that holds the log from each position on, since the base's log start.
    pub log_links: BTreeMap<Position, u64>,
    /// Counts the answers that have shown this writer to be the latest.
    pub answers: u64,
}

impl ChainWriter {
    pub fn after(fence: Tip) -> Self {
        ChainWriter { tip: fence, in_doubt: None, log_links: BTreeMap::new(), answers: 0 }
    }

    pub fn next_number(&self) -> u64 {
        self.tip.number + 1
    }

    /// Makes a link the next to be sent. [`Self::send`] must have succeeded since the last one.
    pub fn prepare(&mut self, kind: LinkKind, contents: ChainContents, ts: u64, body: &[u8]) {
        assert!(self.in_doubt.is_none(), "links are written one at a time");
        let is_closed = kind == LinkKind::Stop;
        let header =
            LinkHeader { kind, ts, is_closed, contents: Some(contents), ..self.tip.header };
        self.in_doubt = Some((header, encode_link(&header, body).into()));
    }

    /// Sends the prepared link, if there is one. It may be dropped at any point, and called again.
    pub async fn send(&mut self, objects: &dyn Objects) -> Result<(), ArchiveError> {
        let Some((header, bytes)) = self.in_doubt.clone() else { return Ok(()) };
        let number = self.next_number();
        if !create_link(objects, number, header.writer, &bytes).await? {
            return Err(ArchiveError::Behind);
        }
        self.in_doubt = None;
        self.answers += 1;
        self.tip = Tip { number, header, contents: header.contents.unwrap_or_default() };
        if let LinkKind::Log { start } = header.kind {
            self.log_links.insert(start, number);
        }
        if let Some(base) = self.tip.contents.base {
            self.log_links = self.log_links.split_off(&base.log_start);
        }
        Ok(())
    }

    /// Fails if another writer has come. A fence is never deleted, so one look at the next number tells.
    pub async fn check(&mut self, objects: &dyn Objects) -> Result<(), ArchiveError> {
        match find_header(objects, self.next_number()).await? {
            Some(next) if next.writer != self.tip.header.writer => Err(ArchiveError::Behind),
            _ => {
                self.answers += 1;
                Ok(())
            }
        }
    }
}
