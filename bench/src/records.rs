//! The records that every server is given: orders that differ from one another, all of one size.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const RECORD_BYTES: usize = 111;

/// Orders are numbered in turn. The customer is one of a million, the article one of 10,000 in four
/// colours, and the price anything up to 999.99.
pub fn record() -> String {
    static ORDERS: AtomicU64 = AtomicU64::new(0);
    let order = 1_000_000 + ORDERS.fetch_add(1, Relaxed) % 9_000_000;
    let (customer, sku) = (fastrand::u32(..1_000_000), fastrand::u32(..10_000));
    let colour = ["BLUE", "GREY", "PINK", "TEAL"][fastrand::usize(..4)];
    let (quantity, cents) = (fastrand::u32(1..6), fastrand::u32(10_000..100_000));
    let region = ["eu-west-1", "eu-west-2", "us-east-1", "us-west-2"][fastrand::usize(..4)];
    format!(
        r#"{{"order":{order},"customer":"c-{customer:08}","sku":"SKU-{sku:04}-{colour}","quantity":{quantity},"cents":{cents},"region":"{region}"}}"#
    )
}

#[test]
fn records_differ_and_have_the_stated_size() {
    let records = std::collections::BTreeSet::from_iter((0..1000).map(|_| record()));
    assert_eq!(records.len(), 1000);
    assert!(records.iter().all(|record| record.len() == RECORD_BYTES));
}
