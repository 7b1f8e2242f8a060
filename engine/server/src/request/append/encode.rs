//! Checks the body of an append against the limits, and encodes its records.

use topics_protocol::{ApiError, ErrorCode, Whole};
use topics_store::{Batch, Due, Record};

use super::payload::{self, MAX_DEPTH};
use super::{AppendBody, NewRecord, Raw};
use crate::limit::{Limit, check_node};
use crate::request::JsonBody;
use crate::settings::Limits;

const MAX_META_KEYS: u64 = 64;
/// As milliseconds these lie in the 1970s, so the job would go out at once.
const TIMES_IN_SECONDS: std::ops::Range<u64> = 1_000_000_000..100_000_000_000;

impl AppendBody<'_> {
    /// Checks the records against the limits, and encodes them. `body` is what they were parsed from.
    pub fn encode(&self, body: &JsonBody, limits: &Limits) -> Result<Batch, ApiError> {
        self.encode_part(body, body.size_bytes(), limits)
    }

    /// For one that is only `size_bytes` of `body`.
    pub(super) fn encode_part(
        &self,
        body: &JsonBody,
        size_bytes: usize,
        limits: &Limits,
    ) -> Result<Batch, ApiError> {
        let records = self.records.as_ref().ok_or_else(|| {
            ApiError::invalid(r#"a write needs records, as in {"records": [{"data": 1}]}"#)
        })?;
        let too_many =
            Limit(ErrorCode::BatchTooLarge, "max_batch_records", limits.max_batch_records);
        too_many.check(records.count, || "the number of records".into())?;
        let node = self.node.as_ref().map(|node| &*node.0);
        check_node(node, limits, || "node".into())?;

        let batch = Batch::with_capacity(size_bytes);
        let mut encoder = Encoder { limits, batch, data: Vec::new(), meta: Vec::new() };
        body.work_on(|| {
            let mut records = records.kept.iter().enumerate();
            records.try_for_each(|(index, record)| encoder.push(index, record, node))
        })?;
        Ok(encoder.batch)
    }
}

struct Encoder<'a> {
    limits: &'a Limits,
    batch: Batch,
    // Scratch space, reused from record to record.
    data: Vec<u8>,
    meta: Vec<u8>,
}

impl Encoder<'_> {
    fn push(
        &mut self,
        index: usize,
        fields: &NewRecord<'_>,
        node: Option<&str>,
    ) -> Result<(), ApiError> {
        use ErrorCode::{InvalidRequest, RecordTooLarge};
        let limits = self.limits;
        let about = |measure, field| move || format!("the {measure} of records[{index}]{field}");
        let depth_limit = || Limit(InvalidRequest, "max_json_depth", MAX_DEPTH);

        let mut data = fields.data.0.as_bytes();
        if !fields.is_plain && !payload::is_plain(data) {
            depth_limit()
                .check(payload::compact(data, &mut self.data).depth, about("depth", ".data"))?;
            data = &self.data;
        }
        self.meta.clear();
        if let Some(Raw(meta)) = fields.meta {
            if !meta.starts_with('{') {
                return Err(ApiError::invalid(format!("records[{index}].meta must be an object")));
            }
            let shape = payload::compact(meta.as_bytes(), &mut self.meta);
            depth_limit().check(shape.depth, about("depth", ".meta"))?;
            Limit(InvalidRequest, "max_meta_keys", MAX_META_KEYS)
                .check(shape.keys, about("key count", ".meta"))?;
            Limit(InvalidRequest, "max_meta_bytes", limits.max_meta_bytes)
                .check(self.meta.len() as u64, about("size", ".meta"))?;
        }
        let tag = fields.tag.as_ref().map(|tag| tag.0.as_bytes());
        Limit(InvalidRequest, "max_tag_bytes", limits.max_tag_bytes)
            .check(tag.map_or(0, <[u8]>::len) as u64, about("size", ".tag"))?;
        let node = fields.node.as_ref().map(|node| &*node.0).or(node);
        check_node(node, limits, || format!("records[{index}].node"))?;

        let record = Record { data, meta: &self.meta, tag, node: node.map(str::as_bytes) };
        Limit(RecordTooLarge, "max_record_bytes", limits.max_record_bytes)
            .check(record.size_bytes(), about("size", ""))?;
        match (fields.delay_ms, fields.deliver_at) {
            (None, None) => self.batch.push(record),
            (Some(Whole(delay_ms)), None) => {
                self.batch.push_scheduled(record, Due::After(delay_ms))
            }
            (None, Some(Whole(at))) if TIMES_IN_SECONDS.contains(&at) => {
                return Err(ApiError::invalid(format!(
                    "records[{index}].deliver_at looks like seconds, and must be milliseconds since 1970"
                )));
            }
            (None, Some(Whole(at))) => self.batch.push_scheduled(record, Due::At(at)),
            _ => {
                return Err(ApiError::invalid(format!(
                    "records[{index}] takes delay_ms or deliver_at, not both"
                )));
            }
        }
        Ok(())
    }
}
