//! A reset time is read from any message without a panic, and a patch's files never overlap.

#![no_main]

#[path = "../../../host/engine/src/team/reset_time.rs"]
mod reset_time;
#[path = "../../../host/engine/src/diff/sections.rs"]
mod sections;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let now = jiff::Timestamp::constant(1_800_000_000, 0).to_zoned_datetime(jiff::tz::TimeZone::UTC);
    reset_time::named_in(&String::from_utf8_lossy(input), &now);
    let sections = sections::of(input);
    assert!(sections.iter().map(|it| it.head.len() + it.hunks.len()).sum::<usize>() <= input.len());
    for section in sections {
        assert!(section.path.as_os_str().len() < section.head.len());
        assert!(!section.is_binary || section.lines_with(b'+').next().is_none());
    }
});
