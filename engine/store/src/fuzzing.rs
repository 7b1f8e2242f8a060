//! Entry points for fuzzers. Each takes a real file as a seed, and decodes it as if every checksum
//! had matched.

use bytes::{Buf, Bytes};
use topics_protocol::{Seq, TagMatch};

use crate::core::{Catalog, list_extents, load_checkpoint};
use crate::data::Files;
use crate::format::{
    Block, DATA_HEADER_BYTES, FRAME_HEADER_BYTES, FrameHeader, Index, ManifestDecoder, Op,
    Position, Span, StoreId, TopicId, Trail, codec, decompress, for_each_tag, seal_manifest,
    search_tag_page, search_time_page, tag_pages_for, time_pages_from,
};

pub fn manifest(bytes: &[u8]) {
    let _ = list_extents(bytes);
    let mut sealed = bytes.to_vec();
    if sealed.len() >= 16 {
        seal_manifest(&mut sealed);
    }
    if let Ok(manifest) = ManifestDecoder::new(&sealed) {
        let _ = load_checkpoint(manifest, &mut Catalog::new(256, 4), &mut Files::default());
    }
}

pub fn log(mut bytes: &[u8]) {
    while let Some(mut header) = bytes.split_off(..FRAME_HEADER_BYTES) {
        FrameHeader::parse(header, StoreId(0), Position(u64::MAX));
        let mut body = bytes.split_off(..header.get_u32_le() as usize).unwrap_or_default();
        while codec::take::<Op<'_>>(&mut body).is_ok() {}
    }
}

/// The bytes are read as each kind of piece.
pub fn data(bytes: &[u8]) {
    let mut bytes = bytes.get(DATA_HEADER_BYTES as usize..).unwrap_or_default();
    let wanted = TagMatch::Prefix("t".into());
    let span = Span {
        first_seq: Seq(1),
        last_seq: Seq(9),
        first_ts: 0,
        last_ts: 0,
        totals: Default::default(),
    };
    let block =
        Block { span, bytes: decompress(Bytes::copy_from_slice(bytes)).unwrap_or_default() };
    let mut trail = Trail::default();
    block.is_as_described();
    for stamped in block.records_above(Seq(2)) {
        trail.leave(TopicId(1), &stamped);
        let _ = (trail.origin(), trail.passes_through(TopicId(2)), stamped.due_ms());
    }
    let _ = search_tag_page(bytes, &wanted, &mut |_, _| {});
    let _ = search_time_page(bytes, &mut |_, _| true);
    let _ = for_each_tag(bytes, &mut |_| {});
    if let Ok(index) = codec::take::<Index>(&mut bytes) {
        tag_pages_for(&index.tag_pages, &wanted).count();
        time_pages_from(&index.tag_pages, 1).count();
    }
}

#[test]
fn what_fuzzing_found_and_every_cut_of_a_real_file_is_decoded_or_refused() {
    let folders = ["tests/formats/1", "../../fuzz/findings"]
        .map(|it| format!("{}/{it}", env!("CARGO_MANIFEST_DIR")));
    let mut manifests = 0;
    for file in folders.iter().filter_map(|folder| std::fs::read_dir(folder).ok()).flatten() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        for length in (0..bytes.len()).step_by(61).chain([bytes.len()]) {
            [manifest, log, data].iter().for_each(|decode| decode(&bytes[..length]));
            manifests += usize::from(list_extents(&bytes[..length]).is_ok());
        }
    }
    assert_eq!(manifests, 1, "only the whole manifest may pass for one");
}
