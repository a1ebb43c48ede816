//! The tokens that the cloud has handed out, and how long each is good.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::identity::Refusal;

/// The life of an ordinary token, on the cloud's clock.
pub const TOKEN_LIFETIME: Duration = Duration::from_mins(15);

/// The real life of a short token. A busy machine with two cores needs about this long to renew one
/// in time.
pub const SHORT_LIFE: Duration = Duration::from_secs(18);

#[derive(Default)]
pub struct Tokens {
    /// How many times as fast as the real clock ordinary tokens age.
    pub pace: Option<u32>,
    /// Whether a token for a named cluster is a short one.
    pub are_short: bool,
    /// Whether a short token stays good beyond the end that it states.
    pub outlive_their_end: bool,
    issued: BTreeMap<String, Token>,
}

struct Token {
    issued: Instant,
    /// How far the cloud's clock has jumped since.
    jumped: Duration,
    role: String,
    claims: Option<Claims>,
    is_revoked: bool,
}

/// What a short token states about itself.
struct Claims {
    cluster: String,
    end: Timestamp,
}

impl Token {
    fn new(role: &str) -> Self {
        Self {
            issued: Instant::now(),
            jumped: Duration::ZERO,
            role: role.into(),
            claims: None,
            is_revoked: false,
        }
    }
}

impl Tokens {
    /// Issues an ordinary token, which states nothing and is good for any cluster.
    pub fn issue(&mut self, role: &str) -> String {
        let text = format!("k8s-test-v1.c2VjcmV0LXRva2Vu{:04}", self.issued.len());
        self.issued.insert(text.clone(), Token::new(role));
        text
    }

    /// Issues a token for the cluster with this name. A short one has the shape of a JWT.
    pub fn issue_for(&mut self, cluster: &str, role: &str) -> String {
        if !self.are_short {
            return self.issue(role);
        }
        let now = Timestamp::now().as_second();
        let end = now + SHORT_LIFE.as_secs().cast_signed();
        let number = self.issued.len();
        let parts = [
            json!({"alg": "HS256", "typ": "JWT"}),
            json!({"aud": cluster, "sub": role, "iat": now, "exp": end, "jti": number}),
            json!(format!("the signature of token {number:04}")),
        ];
        let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
        let text = parts.map(encode).join(".");
        let mut token = Token::new(role);
        token.claims = Some(Claims {
            cluster: cluster.into(),
            end: Timestamp::from_second(end).unwrap(),
        });
        self.issued.insert(text.clone(), token);
        text
    }

    /// Takes note of a token that the real AWS provider has signed.
    pub fn adopt(&mut self, text: &str, age: Duration) {
        self.issued.entry(text.into()).or_insert(Token {
            jumped: age,
            ..Token::new("signer")
        });
    }

    pub fn revoke(&mut self, text: &str) {
        self.issued.get_mut(text).unwrap().is_revoked = true;
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.issued.keys()
    }

    pub fn role(&self, text: &str) -> Option<&str> {
        Some(&self.issued.get(text)?.role)
    }

    /// The one cluster that a short token is good for.
    pub fn cluster(&self, text: &str) -> Option<&str> {
        Some(&self.issued.get(text)?.claims.as_ref()?.cluster)
    }

    pub fn advance_clock(&mut self, duration: Duration) {
        for token in self.issued.values_mut() {
            token.jumped += duration;
        }
    }

    pub fn check(&self, text: &str) -> Result<(), Refusal> {
        let token = self.issued.get(text).ok_or(Refusal::UnknownToken)?;
        let age = token.issued.elapsed() * self.pace.unwrap_or(1) + token.jumped;
        let has_ended = token
            .claims
            .as_ref()
            .is_some_and(|claims| claims.end <= Timestamp::now() && !self.outlive_their_end);
        if token.is_revoked {
            Err(Refusal::RevokedToken)
        } else if age >= TOKEN_LIFETIME || has_ended {
            Err(Refusal::ExpiredToken)
        } else {
            Ok(())
        }
    }
}
