//! Reads when a quota resets from the words of a provider's error.

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

const CUES: [&str; 4] = ["try again", "reset", "retry", "limit reached|"];
const FILLERS: [&str; 7] = ["s", "s_at", "in", "at", "on", "after", "and"];
const CLOCKS: [&str; 3] = ["%I:%M%p", "%I%p", "%H:%M"];
const DAYS: [&str; 3] = ["%b %d %Y ", "%b %d ", ""];

pub fn named_in(message: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = message.to_lowercase().replace(" am", "am").replace(" pm", "pm");
    let mut ends = CUES.iter().flat_map(|cue| text.match_indices(cue).map(|(at, cue)| at + cue.len()));
    ends.find_map(|end| {
        let words = text[end..]
            .split(|c: char| c.is_whitespace() || ",()\"".contains(c))
            .map(|word| word.trim_matches(['.', ':']));
        let words = Vec::from_iter(
            words.filter(|word| !word.is_empty() && !FILLERS.contains(word)).take(8).map(without_ordinal),
        );
        (1..=words.len()).rev().find_map(|count| time_in(&words[..count].join(" "), words.get(count), now))
    })
}

fn without_ordinal(word: &str) -> &str {
    let number = ["st", "nd", "rd", "th"].iter().find_map(|ending| word.strip_suffix(ending));
    number.filter(|it| it.parse::<u8>().is_ok()).unwrap_or(word)
}

/// `next` is the word that follows, which may name a time zone.
fn time_in(text: &str, next: Option<&&str>, now: &ZonedDateTime) -> Option<Timestamp> {
    let by_epoch = || Timestamp::from_second(text.parse().ok().filter(|seconds| *seconds > 1_000_000_000)?).ok();
    let by_span =
        || Some(now.checked_add(text.parse::<Span>().ok().filter(|_| !text.contains(':'))?).ok()?.timestamp());
    let by_clock = || {
        let formats = DAYS.iter().flat_map(|day| CLOCKS.map(|clock| format!("{day}{clock}")));
        let parsed = { formats }.find_map(|format| strtime::parse(format, text).ok())?;
        let now =
            next.and_then(|name| TimeZone::get(name).ok()).map_or_else(|| now.clone(), |zone| now.with_time_zone(zone));
        let (month, day) = (parsed.month().unwrap_or(now.month()), parsed.day().unwrap_or(now.day()));
        let time = now
            .with()
            .year(parsed.year().unwrap_or(now.year()))
            .month(month)
            .day(day)
            .time(parsed.to_time().ok()?)
            .build()
            .ok()?;
        let later = if parsed.month().is_some() { Span::new().years(1) } else { Span::new().days(1) };
        Some(if time <= now && parsed.year().is_none() { time.checked_add(later).ok()? } else { time }.timestamp())
    };
    text.parse().ok().or_else(by_epoch).or_else(by_span).or_else(by_clock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_naming_a_reset_is_read() {
        let now = "2026-03-10T16:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(TimeZone::UTC);
        for (message, reset) in [
            ("Try again in 4 days 3 hours 5 minutes.", Some("2026-03-14T19:05:00Z")),
            ("Your quota will reset after 2h3m1s.", Some("2026-03-10T18:03:01Z")),
            ("Please retry in 30.5s.", Some("2026-03-10T16:00:30.5Z")),
            ("or try again at Mar 12th, 2026 3:14 PM.", Some("2026-03-12T15:14:00Z")),
            ("You've hit your limit · resets 3pm", Some("2026-03-11T15:00:00Z")),
            ("You've hit your limit · resets 7pm (UTC). Wait for the quota to reset", Some("2026-03-10T19:00:00Z")),
            ("Weekly limit reached ∙ resets Mar 13 at 9:30am", Some("2026-03-13T09:30:00Z")),
            ("Claude AI usage limit reached|1773162000", Some("2026-03-10T17:00:00Z")),
            ("It resets at 2026-04-01T00:00:00Z.", Some("2026-04-01T00:00:00Z")),
            ("You exceeded your quota. Wait for the quota to reset, or try again later.", None),
        ] {
            assert_eq!(named_in(message, &now).map(|it| it.to_string()).as_deref(), reset, "{message}");
        }
    }
}
