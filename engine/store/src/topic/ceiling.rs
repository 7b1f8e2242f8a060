//! A seq that no topic can have passed yet, worked out from the time.

use topics_protocol::Seq;

/// 2026-01-01.
const EPOCH_MS: u64 = 1_767_225_600_000;
/// No writer outruns this, and seqs stay below 2^53, where JavaScript counts exactly, for 28 years.
const SEQS_PER_MS: u64 = 10_000;

/// The time at which [`seq_ceiling`] gave this seq.
pub(crate) fn time_of_ceiling(ceiling: Seq) -> u64 {
    EPOCH_MS + ceiling.0 / SEQS_PER_MS
}

/// No topic of any store has issued a seq above this yet. It stands in for heads that are lost.
pub(crate) fn seq_ceiling(now_ms: u64) -> Seq {
    Seq(now_ms.saturating_sub(EPOCH_MS).saturating_mul(SEQS_PER_MS))
}
