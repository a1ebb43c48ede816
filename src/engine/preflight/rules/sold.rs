//! Whether each of a pool's zones sells one of its machine types.

use std::collections::{BTreeMap, BTreeSet};

use super::check::{Ask, Check, NOT_KNOWN, No, Verdict, unreadable};
use super::values::{at, find, texts};
use crate::model::planned::has_gap;
use crate::model::some_of;
use crate::model::state::Instance;
use crate::ports::cloud::Question;
use crate::project::catalog::checks::{CHECKS, Lookup, Sold};

/// The types that each zone sells.
type Offers = BTreeMap<String, BTreeSet<String>>;

pub fn judge(
    check: &Check<'_>,
    sold: &Sold,
    types: &[String],
    ask: Ask<'_>,
) -> Result<Verdict, String> {
    let lookup = &CHECKS.lookups[&sold.lookup];
    let zones = zones(check, sold, ask)?;
    let known = BTreeSet::from_iter(zones.iter().flatten().map(String::as_str));
    // A lookup that tells the zones is made once, and needs no subnet's answer first.
    let asked = match lookup.zones {
        Some(_) => vec![""],
        None => known.iter().copied().collect(),
    };
    let mut narrow = Vec::new();
    let mut wide = Vec::new();
    let mut with = None;
    for zone in asked {
        let mut question = check.question(lookup, zone)?;
        narrow.push(offers(lookup, zone, question.clone(), ask));
        with = lookup.with.as_ref().and_then(|name| {
            let value = question.arguments.as_object_mut()?.remove(name)?;
            Some((name, value))
        });
        wide.push(offers(lookup, zone, question, ask));
    }
    let merged = |all: Vec<Result<Offers, String>>| {
        let all = all.into_iter().collect::<Result<Vec<_>, _>>();
        all.map(|all| Offers::from_iter(all.into_iter().flatten()))
    };
    let narrow = merged(narrow)?;
    let wide = merged(wide)?;

    let sells = |offers: &Offers, zone: &str| {
        offers
            .get(zone)
            .is_some_and(|sold| types.iter().any(|it| sold.contains(it)))
    };
    // A zone that lists nothing may be one that the lookup does not cover.
    let listed = known.iter().filter(|zone| wide.contains_key(**zone));
    let bad = Vec::from_iter(listed.clone().copied().filter(|it| !sells(&narrow, it)));
    let doubt = zones
        .iter()
        .find_map(|zone| zone.clone().err())
        .or_else(|| {
            (listed.count() < known.len()).then(|| format!("{} lacks a zone", lookup.source))
        });
    let Some(first) = bad.first() else {
        return doubt.map_or(Ok(Verdict::Yes), Err);
    };

    let what = &check.rule.what;
    let names = types.join(" or ");
    let condition = with
        .as_ref()
        .map(|(name, it)| format!(" with {name} = {it}"));
    let condition = condition.unwrap_or_default();
    let mut advice = Vec::new();
    let good = narrow.keys().filter(|zone| sells(&narrow, zone));
    let good = Vec::from_iter(good.map(String::as_str)).join(", ");
    if !good.is_empty() {
        advice.push(format!("{names} is sold{condition} in {good}"));
    }
    if let Some((name, _)) = with.filter(|_| sells(&wide, first)) {
        advice.push(format!("{first} sells {names} with another {name}"));
    }
    let mut others = Vec::from_iter(narrow.get(*first).into_iter().flatten());
    others.sort_by_cached_key(|other| strsim::levenshtein(other, &names));
    if !others.is_empty() {
        advice.push(format!("{first} sells{condition}: {}", some_of(others)));
    }
    let is_zero = |place: &String| {
        let size = at(&check.resource.attributes, place);
        size == 0 || size == "0"
    };
    let has_no_other = doubt.is_none() && bad.len() == known.len();
    Ok(Verdict::No(No {
        finding: format!(
            "{what} {names} is not sold{condition} in {}",
            bad.join(", ")
        ),
        advice,
        is_certain: (has_no_other || !sold.falls_back) && !sold.sizes.iter().any(is_zero),
    }))
}

/// Each zone of the resource, or why it is not known. An error if there is none to ask about.
fn zones(
    check: &Check<'_>,
    sold: &Sold,
    ask: Ask<'_>,
) -> Result<Vec<Result<String, String>>, String> {
    let mut zones = Vec::new();
    if let Some((kind, place)) = &sold.subnets {
        let subnets = &CHECKS.subnets[kind];
        let lookup = &CHECKS.lookups[&subnets.lookup];
        for id in check.known(place)? {
            let is_it = |it: &&Instance| {
                subnets.types.contains(&it.address.resource.r#type) && it.attributes["id"] == *id
            };
            let found = match check.planned.after.instances.iter().find(is_it) {
                Some(subnet) => Some(at(&subnet.attributes, &subnets.zone))
                    .filter(|zone| !has_gap(zone))
                    .map_or(Ok(Vec::new()), |zone| Ok(texts(&zone))),
                None => check.list(lookup, &id, ask).map(|(zones, _)| zones),
            };
            zones.push(found.and_then(|mut it| it.pop().ok_or_else(|| NOT_KNOWN.to_owned())));
        }
    }
    for place in &sold.zones {
        if zones.is_empty() {
            let is_zone = |it: &String| sold.zone_like.iter().all(|like| like.is_match(it));
            zones.extend(check.known(place)?.into_iter().filter(is_zone).map(Ok));
        }
    }
    match zones
        .iter()
        .all(|zone| zone.as_ref().is_err_and(|why| why == NOT_KNOWN))
    {
        true => Err(NOT_KNOWN.to_owned()),
        false => Ok(zones),
    }
}

fn offers(lookup: &Lookup, zone: &str, question: Question, ask: Ask<'_>) -> Result<Offers, String> {
    let answer = ask(question)?;
    let list = |place: &String| match find(&answer, place) {
        Some(serde_json::Value::Array(items)) => Ok(items),
        _ => Err(unreadable(lookup)),
    };
    let mut offers = Offers::new();
    for place in &lookup.listed {
        let types = list(place)?;
        let zones = lookup
            .zones
            .as_ref()
            .map_or(Ok(vec![zone.into(); types.len()]), list)?;
        if zones.len() != types.len() {
            return Err(unreadable(lookup));
        }
        for (r#type, zones) in types.iter().zip(&zones) {
            for zone in texts(zones) {
                offers.entry(zone).or_default().extend(texts(r#type));
            }
        }
    }
    Ok(offers)
}
