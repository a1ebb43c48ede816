//! Makes a random workspace, and the random parts that edits add to one.

use super::code::{Code, Form, Group, Id, Keys, Link, Module, Resource};
use super::dice::Dice;

pub fn workspace(seed: u64, dice: &mut Dice) -> Code {
    loop {
        let code = draft(seed, dice);
        if code.can_follow(&Code::default()) {
            return code;
        }
    }
}

/// An empty workspace of the kind that this seed has. A provider makes each call dearer, so only
/// three kinds of the eleven need one.
fn kind(seed: u64, dice: &mut Dice) -> Code {
    use Form::*;
    let forms: &'static [Form] = match seed % 11 {
        0 => &[Plain, Plain, Plain, Lookup, Lookup, Migration],
        1 => &[
            Plain,
            Plain,
            PasswordReader,
            PasswordReader,
            PasswordReader,
            Migration,
        ],
        2 | 4 => &[Plain, Plain, Plain, Plain, Migration],
        3 => &[
            Plain,
            Plain,
            Plain,
            Migration,
            JobCall,
            JobCall,
            DownloadCall,
        ],
        5 => &[Plain, Plain, Plain, JobCall, JobCall],
        6 => &[Plain, Plain, Plain, SyncCall, SyncCall],
        7 => &[Plain, Plain, Plain, DownloadCall],
        _ => &[Plain],
    };
    let has_automatic_stages = seed % 11 == 2;
    let declared = [0, 2, 2, 3, 3, 3, 3, 3][dice.below(8)];
    Code {
        stages: if has_automatic_stages { 2 } else { declared },
        has_automatic_stages,
        forms,
        ..Code::default()
    }
}

fn draft(seed: u64, dice: &mut Dice) -> Code {
    let mut code = kind(seed, dice);
    let size = 5 + dice.below(4);
    while code.resources().count() < size {
        let group = group(&mut code, dice);
        code.groups.push(group);
    }
    let ids = Vec::from_iter(code.resources().map(|(_, resource)| resource.id));
    for &id in &ids {
        for _ in 0..[0, 1, 1, 2, 2, 2][dice.below(6)] {
            link(&mut code, id, dice);
        }
    }
    // Stages mostly follow the dependencies, since a target takes along what it depends on.
    let stages = code.stages;
    for (place, resource) in code.resources_mut().enumerate() {
        resource.stage = dice.percent(80).then_some(place * stages / ids.len());
    }
    if code.has_automatic_stages {
        code.cluster = dice.pick(ids[..2].iter().copied());
    } else if dice.percent(70) {
        code.cluster = dice.pick(ids);
    }
    code
}

pub fn group(code: &mut Code, dice: &mut Dice) -> Group {
    let module = dice.percent(35).then(|| Module {
        id: code.new_id(),
        renames: 0,
        keys: keys(dice, 50),
        stage: dice.percent(25).then(|| dice.below(2)),
    });
    let size = if module.is_some() {
        2 + dice.below(2)
    } else {
        1
    };
    let resources = (0..size).map(|_| resource(code, dice)).collect();
    Group { module, resources }
}

pub fn resource(code: &mut Code, dice: &mut Dice) -> Resource {
    let form = code.forms[dice.below(code.forms.len())];
    Resource {
        id: code.new_id(),
        form,
        renames: 0,
        keys: keys(dice, if form == Form::Migration { 50 } else { 30 }),
        stage: None,
        revision: 0,
        generation: 0,
        create_before_destroy: dice.percent(15) && !form.is_call(),
        has_output: dice.percent(25),
        links: Vec::new(),
    }
}

pub fn keys(dice: &mut Dice, chance: usize) -> Keys {
    const KEYED: [Keys; 8] = [
        Keys::Count(0),
        Keys::Count(1),
        Keys::Count(2),
        Keys::Count(2),
        Keys::ForEach(&["a"]),
        Keys::ForEach(&["a", "b"]),
        Keys::ForEach(&["a", "b"]),
        Keys::ForEach(&["b", "c d"]),
    ];
    if dice.percent(chance) {
        KEYED[dice.below(KEYED.len())]
    } else {
        Keys::Single
    }
}

/// Makes a resource depend on an earlier one, in any way.
pub fn link(code: &mut Code, from: Id, dice: &mut Dice) -> Option<()> {
    use Link::*;
    let kinds = [
        ReadsValue,
        ReadsValue,
        ReadsId,
        ReplacedWithId,
        DependsOn,
        DependsOn,
        ReplaceTriggeredBy,
    ];
    let kind = dice.pick(kinds)?;
    link_by(kind, code, from, dice)
}

pub fn link_by(kind: Link, code: &mut Code, from: Id, dice: &mut Dice) -> Option<()> {
    let scope = code.find(from)?.0.scope();
    let earlier = code.resources().take_while(|(_, other)| other.id != from);
    let open =
        earlier.filter(|(group, _)| kind != Link::ReplaceTriggeredBy || group.scope() == scope);
    let link = (kind, dice.pick(open)?.1.id);
    let links = &mut code
        .resources_mut()
        .find(|resource| resource.id == from)?
        .links;
    (!links.contains(&link)).then(|| links.push(link))
}
