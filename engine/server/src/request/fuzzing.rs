//! The entry point for fuzzers: one body, read as each kind of request.

use serde::de::IgnoredAny;
use topics_protocol::{
    CancelRequest, ClaimRequest, ConfigRequest, DeleteRequest, DiffRequest, GroupRequest,
    RouterRequest, SeekRequest, SettleRequest, WatchRequest,
};

use super::{AppendBody, JsonBody, Transport};
use crate::settings::Limits;

const LIMITS: Limits = Limits {
    max_body_bytes: 1 << 20,
    max_batch_records: 8,
    max_record_bytes: 2000,
    max_meta_bytes: 200,
    max_tag_bytes: 16,
    max_node_bytes: 16,
    max_watch_topics: 4,
};

fn is_append(body: &JsonBody) -> bool {
    AppendBody::parse(body, &LIMITS, Transport::Http)
        .is_ok_and(|fields| fields.encode(body, &LIMITS).is_ok())
}

pub fn request(bytes: &[u8]) {
    let body = JsonBody::uncounted(bytes.to_vec().into());
    // Payloads are copied into replies unparsed, so our scanner must accept nothing but JSON.
    if is_append(&body) {
        assert!(body.parse::<IgnoredAny>().is_ok());
    }
    let _ = body.parse::<ConfigRequest>().and_then(|it| it.resolve("t"));
    let _ = body.parse::<DiffRequest>().and_then(|it| it.window());
    let _ = body.parse::<DeleteRequest>();
    let _ = body.parse::<ClaimRequest>();
    let _ = body.parse::<SettleRequest>().and_then(|it| it.seqs());
    let _ = body.parse::<CancelRequest>().and_then(|it| it.seqs());
    let _ = body.parse::<GroupRequest>().and_then(|it| it.resolve("t"));
    let _ = body.parse::<SeekRequest>().and_then(|it| it.start());
    let _ = body.parse::<RouterRequest>().and_then(RouterRequest::resolve);
    let _ = body.parse::<WatchRequest>().and_then(|it| it.topics().map(drop));
}

#[test]
fn every_cut_of_each_seed_and_finding_is_read_or_refused() {
    let folders = ["requests", "findings"]
        .map(|it| format!("{}/../../fuzz/{it}", env!("CARGO_MANIFEST_DIR")));
    let mut writes = 0;
    for file in folders.iter().filter_map(|folder| std::fs::read_dir(folder).ok()).flatten() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        for cut in (0..=bytes.trim_ascii_end().len()).map(|length| &bytes[..length]) {
            request(cut);
            let body = JsonBody::uncounted(cut.to_vec().into());
            writes += usize::from(is_append(&body));
        }
    }
    assert_eq!(writes, 2, "only the two whole appends may pass for appends");
}
