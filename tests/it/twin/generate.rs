//! Makes a random workspace, and the random parts that edits add to one.

use super::code::{Code, Group, Id, Keys, Link, Module, Resource};
use super::dice::Dice;

pub fn workspace(dice: &mut Dice) -> Code {
    loop {
        let code = draft(dice);
        if code.can_follow(&Code::default()) {
            return code;
        }
    }
}

fn draft(dice: &mut Dice) -> Code {
    let mut code = Code {
        stages: [0, 2, 2, 3, 3, 3][dice.below(6)],
        ..Code::default()
    };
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
    if dice.percent(70) {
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
    Resource {
        id: code.new_id(),
        renames: 0,
        keys: keys(dice, 30),
        stage: None,
        revision: 0,
        generation: 0,
        create_before_destroy: dice.percent(15),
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
