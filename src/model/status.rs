//! What `status` finds.

use jiff::{Timestamp, Unit};
use serde::Serialize;

use super::address::{InstanceAddress, ProviderAddress};

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub environment: Option<String>,
    pub workspace: String,
    pub state: String,
    pub lock: Lock,
    pub stages: Vec<StageStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Lock {
    /// Most backends show a lock only to someone who tries to take it.
    Unknown,
    Free,
    Held {
        id: Option<String>,
        holder: Option<String>,
        since: Option<Timestamp>,
    },
}

impl Lock {
    pub fn describe(&self, now: Timestamp) -> String {
        match self {
            Self::Unknown => "unknown (stagectl cannot see this backend's lock)".to_owned(),
            Self::Free => "free".to_owned(),
            Self::Held { id, holder, since } => {
                let mut text = "held".to_owned();
                if let Some(holder) = holder {
                    text += &format!(" by {holder}");
                }
                if let Some(since) = since
                    && let Ok(seconds) = u64::try_from(now.duration_since(*since).as_secs())
                {
                    text += &format!(" for {}", length(seconds));
                }
                if let Some(id) = id {
                    text += &format!(" (ID {id})");
                }
                text
            }
        }
    }
}

/// Formats a duration, as in `3d` or `1h 5m`.
pub fn length(seconds: u64) -> String {
    let rounding = jiff::SpanRound::new()
        .days_are_24_hours()
        .largest(Unit::Day);
    let smallest = if seconds < 3600 {
        Unit::Second
    } else {
        Unit::Minute
    };
    let span = jiff::Span::new().try_seconds(i64::try_from(seconds).unwrap_or(i64::MAX));
    let span = span.and_then(|span| span.round(rounding.smallest(smallest)));
    span.map_or_else(|_| format!("{seconds}s"), |span| format!("{span:#}"))
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct StageStatus {
    pub name: String,
    pub resources: Vec<InstanceAddress>,
    pub tainted: Vec<InstanceAddress>,
    pub gates: Vec<GateStatus>,
    /// The Helm releases that are not known to be `deployed`, where their cluster answers.
    pub releases: Vec<ReleaseStatus>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ReleaseStatus {
    pub address: String,
    /// `namespace/name`
    pub release: String,
    /// Helm's own word, such as `failed` or `pending-upgrade`, or else `missing` or `unknown`.
    pub status: String,
    pub revision: Option<u32>,
    pub since: Option<Timestamp>,
    /// Why the status is unknown.
    pub reason: Option<String>,
    /// The command that puts back the last revision that was deployed.
    pub rollback: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GateStatus {
    pub provider: ProviderAddress,
    pub state: GateState,
    pub reason: Option<String>,
    /// Where the provider connects, if that is known.
    pub endpoint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GateState {
    Open,
    Closed,
    Unverified,
}
