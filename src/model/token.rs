//! A bearer token for a cluster: when it ends, and when the next one is due.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// EKS takes a token for this long after the date that is signed into it.
const EKS_LIFETIME: SignedDuration = SignedDuration::from_mins(15);
/// The life of a token that states none. It is then renewed every three minutes.
const ASSUMED_LIFETIME: SignedDuration = SignedDuration::from_mins(9);
/// A login tool may hand out its cached token until that ends. This keeps it from being asked
/// ever more often.
const SHORTEST_PAUSE: SignedDuration = SignedDuration::from_secs(2);

/// It has no `Debug`, since it is a credential.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub value: String,
    /// When Terraform read the token.
    pub read_at: Timestamp,
}

impl Token {
    /// If the token seemed to have ended when it was read, this machine's clock is wrong, and the
    /// end that it states is of no use.
    pub fn end(&self) -> Timestamp {
        let stated = stated_end(self.value.trim()).filter(|end| *end > self.read_at);
        stated.unwrap_or(self.read_at + ASSUMED_LIFETIME)
    }

    /// The next token is due after a third of this one's life, which leaves time for a slow or a
    /// failed renewal.
    pub fn renewal_due(&self) -> Timestamp {
        let life = self.end().duration_since(self.read_at);
        self.read_at + (life / 3).max(SHORTEST_PAUSE)
    }
}

fn stated_end(token: &str) -> Option<Timestamp> {
    let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('='));
    if let Some(signed_url) = token.strip_prefix("k8s-aws-v1.") {
        let url = String::from_utf8(decode(signed_url).ok()?).ok()?;
        let date = url
            .split(['?', '&'])
            .find_map(|pair| pair.strip_prefix("X-Amz-Date="))?;
        let signed: Timestamp = date.parse().ok()?;
        return signed.checked_add(EKS_LIFETIME).ok();
    }
    let claims: Value = serde_json::from_slice(&decode(token.split('.').nth(1)?).ok()?).ok()?;
    Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_after_a_third_of_the_life_that_it_states() {
        let read_at: Timestamp = "2026-01-01T12:00:00Z".parse().unwrap();
        let encode = |text: String| BASE64_URL_SAFE_NO_PAD.encode(text);
        let jwt = |life: i64| {
            let claims = format!(r#"{{"exp": {}}}"#, read_at.as_second() + life);
            format!("e30.{}.c2ln", encode(claims))
        };
        let eks = |date: &str| {
            let url = format!("https://sts.test/?Action=A&X-Amz-Date={date}&X-Amz-Expires=60");
            format!("k8s-aws-v1.{}", encode(url))
        };
        for (value, life, due) in [
            (jwt(60), 60, 20),
            (jwt(3) + "\n", 3, 2),
            (jwt(-60), 540, 180),
            (jwt(i64::MAX / 2), 540, 180),
            (eks("20260101T120000Z"), 900, 300),
            (eks("20260101T115400Z"), 540, 180),
            (eks("20260101T114800Z"), 180, 60),
            (eks("soon"), 540, 180),
            ("ya29.opaque".to_owned(), 540, 180),
            (String::new(), 540, 180),
        ] {
            let token = Token { value, read_at };
            let after = |time: Timestamp| time.duration_since(read_at).as_secs();
            let found = (after(token.end()), after(token.renewal_due()));
            assert_eq!(found, (life, due), "{}", token.value);
        }
    }
}
