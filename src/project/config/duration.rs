//! Reads lengths of time such as `90s`, `5m` and `1h30m`.

use std::time::Duration;

use jiff::SignedDuration;

/// This limit is far longer than any run, and far too short to overflow an `Instant`.
const LONGEST_HOURS: u64 = 720;

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!(
            "`{text}` has no unit: write \"{text}s\" or \"{text}m\""
        ));
    }
    let duration = text
        .parse::<SignedDuration>()
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok())
        .ok_or_else(|| {
            format!("`{text}` is not a duration such as \"90s\", \"5m\" or \"1h30m\"")
        })?;
    if duration > Duration::from_hours(LONGEST_HOURS) {
        return Err(format!(
            "`{text}` is longer than the limit of {LONGEST_HOURS}h"
        ));
    }
    Ok(duration)
}
