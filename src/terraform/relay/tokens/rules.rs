//! Decides which provider block a configured provider stands for, and which new token is its own.
//!
//! Terraform does not tell a provider its alias. A token must never go to another server than the
//! one that it was read for, nor to a provider that has another identity on the same server.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::model::token::Token;
use crate::ports::cluster::Cluster;

/// A provider keeps the plugin's answer for this long.
pub const ASK_AGAIN: SignedDuration = SignedDuration::from_secs(2);
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(3);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    endpoint: String,
    ca_certificates: Vec<Vec<u8>>,
}

impl Server {
    pub fn of(cluster: &dyn Cluster) -> Self {
        Self {
            endpoint: cluster.endpoint().to_owned(),
            ca_certificates: cluster.ca_certificates(),
        }
    }
}

/// What the run knows of a provider block that sets a token.
#[derive(Clone, Serialize, Deserialize)]
pub struct Block {
    pub name: String,
    pub r#type: String,
    pub can_expire: bool,
    pub server: Option<Server>,
    /// The token with which the run itself reaches the server.
    pub token: Option<Token>,
    /// The old token in the state, which a plan without a refresh uses.
    pub stored_token: Option<String>,
}

/// The token of one configured provider.
pub struct Login {
    pub server: Server,
    /// The indexes of the blocks that the provider may stand for.
    pub blocks: BTreeSet<usize>,
    pub token: Token,
    /// How often in a row a renewal has failed, and when it last did.
    failures: Option<(u32, Timestamp)>,
}

/// What a renewal gave a block. A part is None if it was unknown.
#[derive(Default)]
pub struct Renewed {
    pub server: Option<Server>,
    pub token: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum NoToken {
    /// The renewal did not get as far as a block that may be the provider's.
    NotRead,
    OtherServer,
    /// These blocks lead to the same server with different tokens.
    Ambiguous(Vec<usize>),
}

impl Login {
    /// Starts a login for a provider that was configured with the token `given`. Returns None if
    /// that token cannot expire.
    pub fn new(blocks: &[Block], r#type: &str, server: Server, given: Token) -> Option<Self> {
        let mut possible = Vec::from_iter(blocks.iter().enumerate());
        possible.retain(|(_, block)| {
            block.r#type == r#type && block.server.as_ref().is_none_or(|known| *known == server)
        });
        // A block with the same token for the same server has the same identity, so it will do
        // even if it is not the provider's own.
        let recognized = possible.iter().find(|(_, block)| {
            let known = block.token.as_ref().map(|token| &token.value);
            block.server.is_some()
                && [known, block.stored_token.as_ref()].contains(&Some(&given.value))
        });
        let mut token = given.clone();
        if let Some(&(index, block)) = recognized {
            token = block.token.clone().unwrap_or(given);
            possible = vec![(index, block)];
        }
        if !possible.iter().any(|(_, block)| block.can_expire) {
            return None;
        }
        Some(Self {
            server,
            blocks: possible.iter().map(|(index, _)| *index).collect(),
            token,
            failures: None,
        })
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        let Some((count, last)) = self.failures else {
            return now >= self.token.renewal_due();
        };
        let pause = FIRST_PAUSE * 2_i32.pow(count.min(10) - 1);
        now >= last + pause.min(LONGEST_PAUSE)
    }

    /// Whether a provider that asks should wait for the renewal, as after a laptop has slept. Once
    /// a renewal has failed, the old token is the best that there is.
    pub fn must_wait(&self, now: Timestamp) -> bool {
        self.failures.is_none() && self.is_due(now) && now + ASK_AGAIN * 2 >= self.token.end()
    }

    pub fn succeed(&mut self, token: Token) {
        self.token = token;
        self.failures = None;
    }

    pub fn fail(&mut self, now: Timestamp) {
        let earlier = self.failures.map_or(0, |(count, _)| count);
        self.failures = Some((earlier.saturating_add(1), now));
    }

    /// Returns the provider's new token, and the blocks that it came from.
    pub fn new_token<'r>(
        &self,
        renewed: &'r BTreeMap<usize, Renewed>,
    ) -> Result<(&'r str, Vec<usize>), NoToken> {
        let mut blocks = Vec::new();
        let mut tokens = BTreeSet::new();
        for index in &self.blocks {
            let found = renewed.get(index).ok_or(NoToken::NotRead)?;
            if found.server.as_ref() == Some(&self.server) {
                blocks.push(*index);
                tokens.insert(found.token.as_deref());
            }
        }
        match Vec::from_iter(tokens)[..] {
            [] => Err(NoToken::OtherServer),
            [None] => Err(NoToken::NotRead),
            [Some(token)] => Ok((token, blocks)),
            _ => Err(NoToken::Ambiguous(blocks)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    /// A server is written `HOST` or `HOST+CA`.
    fn server(text: &str) -> Server {
        let (host, ca) = text.split_once('+').unwrap_or((text, text));
        Server {
            endpoint: host.to_owned(),
            ca_certificates: vec![ca.into()],
        }
    }

    fn token(value: &str) -> Token {
        Token {
            value: value.to_owned(),
            read_at: START,
        }
    }

    /// `?` stands for what is not known.
    fn known(text: &str) -> Option<&str> {
        (text != "?").then_some(text)
    }

    fn block(at: &str, known_token: &str) -> Block {
        Block {
            name: String::new(),
            r#type: "helm".to_owned(),
            can_expire: known_token != "literal",
            server: known(at).map(server),
            token: known(known_token).map(token),
            stored_token: known(known_token).map(|value| format!("stored-{value}")),
        }
    }

    fn login(blocks: &[(&str, &str)], given: &str) -> Option<Login> {
        let blocks = Vec::from_iter(blocks.iter().map(|(at, value)| block(at, value)));
        Login::new(&blocks, "helm", server("blue"), token(given))
    }

    #[test]
    fn a_provider_is_recognized_by_its_server_and_its_token() {
        let two_roles = [("blue", "admin"), ("blue", "reader")];
        for (blocks, given, expected) in [
            (&two_roles[..], "reader", Some((vec![1], "reader"))),
            (&two_roles, "stored-admin", Some((vec![0], "admin"))),
            (&two_roles, "new", Some((vec![0, 1], "new"))),
            (&[("green", "a"), ("?", "?")], "a", Some((vec![1], "a"))),
            (&[("green", "a")], "stored-a", None),
            (&[("blue+other", "a")], "stored-a", None),
            (&[("blue", "a"), ("blue", "literal")], "literal", None),
        ] {
            let found = login(blocks, given);
            let found = found.as_ref().map(|login| {
                let blocks = Vec::from_iter(login.blocks.iter().copied());
                (blocks, &*login.token.value)
            });
            assert_eq!(found, expected, "{blocks:?} given {given}");
        }
        let of_helm = [block("blue", "a")];
        assert!(Login::new(&of_helm, "kubectl", server("blue"), token("a")).is_none());
    }

    #[test]
    fn a_new_token_is_used_only_if_no_other_identity_could_be_the_providers() {
        let ambiguous = || Err(NoToken::Ambiguous(vec![0, 1]));
        for (renewed, expected) in [
            (&[("blue", "a"), ("green", "b")][..], Ok(("a", vec![0]))),
            (&[("?", "?"), ("blue", "b")], Ok(("b", vec![1]))),
            (&[("blue", "a"), ("blue", "a")], Ok(("a", vec![0, 1]))),
            (&[("blue", "a"), ("blue", "b")], ambiguous()),
            (&[("blue", "a"), ("blue", "?")], ambiguous()),
            (&[("blue", "a")], Err(NoToken::NotRead)),
            (&[("blue", "?"), ("green", "b")], Err(NoToken::NotRead)),
            (
                &[("blue+new", "a"), ("green", "b")],
                Err(NoToken::OtherServer),
            ),
        ] {
            let found = renewed.iter().map(|(at, value)| Renewed {
                server: known(at).map(server),
                token: known(value).map(str::to_owned),
            });
            let found = BTreeMap::from_iter(found.enumerate());
            let login = login(&[("?", "?"), ("?", "?")], "old").unwrap();
            assert_eq!(login.new_token(&found), expected, "{renewed:?}");
        }
    }

    #[test]
    fn a_provider_waits_for_a_renewal_only_if_its_token_has_ended_and_none_has_failed() {
        let at = |seconds| START + SignedDuration::from_secs(seconds);
        let mut login = login(&[("blue", "a")], "a").unwrap();
        let state = |login: &Login, now| (login.is_due(at(now)), login.must_wait(at(now)));
        assert_eq!(state(&login, 179), (false, false));
        assert_eq!(state(&login, 180), (true, false));
        assert_eq!(state(&login, 600), (true, true));
        login.fail(at(600));
        assert_eq!(state(&login, 604), (false, false));
        assert_eq!(state(&login, 605), (true, false));
        for _ in 0..40 {
            login.fail(at(700));
        }
        assert_eq!(state(&login, 879), (false, false));
        assert_eq!(state(&login, 880), (true, false));
    }
}
