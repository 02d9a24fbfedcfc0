//! Any bytes give fields or nothing, in bounded time.

#![no_main]

#[path = "../../../agent/src/host/probe/btf.rs"]
mod btf;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(btf) = btf::Btf::parse(bytes) {
        _ = (["s.a", "s.b.c"].map(|path| btf.field(path)), btf.per_cpu("v.a"));
    }
});
