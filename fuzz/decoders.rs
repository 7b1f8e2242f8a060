//! The fuzzer's one target. `DECODER` says which decoder gets the bytes.

#![no_main]

use std::sync::LazyLock;

/// One binary serves them all, so that there is only one to link.
static DECODER: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("DECODER").as_deref() {
    Ok("log") => topics_store::fuzzing::log,
    Ok("data") => topics_store::fuzzing::data,
    Ok("manifest") => topics_store::fuzzing::manifest,
    Ok("request") => topics_engine::fuzzing::request,
    Ok("http") => topics_service::fuzzing::http,
    Ok("channel") => topics_service::fuzzing::channel,
    _ => panic!("scripts/fuzz lists what DECODER can be"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| DECODER(bytes));
