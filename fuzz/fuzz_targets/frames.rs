#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sextant_fuzz::frames(input);
});
