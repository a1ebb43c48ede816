//! The random edits between two runs.

use super::code::{Code, Group, Id, Link, Module, Removed, Resource};
use super::dice::Dice;
use super::generate;

/// An edit returns `None` if it finds nothing to apply to. It may then leave the code half edited.
type Edit = fn(&mut Code, &mut Dice) -> Option<()>;

/// These edits change no resource, but may change what the state stores about one.
const QUIET: &[Edit] = &[
    add_depends_on,
    add_depends_on,
    drop_depends_on,
    toggle_create_before_destroy,
    toggle_create_before_destroy,
    toggle_output,
    restage,
    rename,
];

/// An edit that is listed twice is twice as likely.
const LOUD: &[Edit] = &[
    update,
    update,
    update,
    replace,
    replace,
    replace,
    add_resource,
    add_group,
    delete,
    remove,
    delete_module,
    rename_without_moved,
    rename_module,
    rename_module_and_delete,
    relocate,
    rekey,
    rekey_module,
    add_link,
    drop_link,
    reverse_link,
];

/// The code after a few edits.
pub fn edited(before: &Code, dice: &mut Dice) -> Code {
    let mut code = before.clone();
    code.removed.clear();
    let only_quiet = dice.percent(20);
    let mut left = if only_quiet { 1 } else { 2 + dice.below(3) };
    if !only_quiet && dice.percent(50) {
        change_cluster(&mut code, dice);
    }
    while left > 0 {
        let edits = if only_quiet || dice.percent(20) {
            QUIET
        } else {
            LOUD
        };
        let mut draft = code.clone();
        let applies = edits[dice.below(edits.len())](&mut draft, dice).is_some();
        if applies && draft != code && draft.can_follow(before) {
            code = draft;
            left -= 1;
        }
    }
    code
}

fn any<'a>(code: &'a mut Code, dice: &mut Dice) -> Option<&'a mut Resource> {
    dice.pick(code.resources_mut())
}

fn any_module<'a>(code: &'a mut Code, dice: &mut Dice) -> Option<&'a mut Module> {
    dice.pick(
        code.groups
            .iter_mut()
            .filter_map(|group| group.module.as_mut()),
    )
}

fn take(code: &mut Code, id: Id) -> Option<Resource> {
    let resource = code.find(id)?.1.clone();
    for group in &mut code.groups {
        group.resources.retain(|other| other.id != id);
    }
    Some(resource)
}

/// Puts a resource anywhere, in a module or in the root.
fn insert(code: &mut Code, resource: Resource, dice: &mut Dice) -> Option<()> {
    let group = dice.pick(&mut code.groups)?;
    let place = dice.below(group.resources.len() + 1);
    group.resources.insert(place, resource);
    Some(())
}

fn delete_with_its_links(code: &mut Code, id: Id) -> Option<()> {
    for resource in code.resources_mut() {
        resource.links.retain(|(_, to)| *to != id);
    }
    take(code, id).map(drop)
}

fn update(code: &mut Code, dice: &mut Dice) -> Option<()> {
    any(code, dice).map(|resource| resource.revision += 1)
}

fn replace(code: &mut Code, dice: &mut Dice) -> Option<()> {
    any(code, dice).map(|resource| resource.generation += 1)
}

fn change_cluster(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let id = code.cluster?;
    let cluster = code.resources_mut().find(|resource| resource.id == id)?;
    if dice.percent(50) {
        cluster.revision += 1;
    } else {
        cluster.generation += 1;
    }
    Some(())
}

fn toggle_create_before_destroy(code: &mut Code, dice: &mut Dice) -> Option<()> {
    any(code, dice).map(|resource| resource.create_before_destroy ^= true)
}

fn toggle_output(code: &mut Code, dice: &mut Dice) -> Option<()> {
    any(code, dice).map(|resource| resource.has_output ^= true)
}

fn restage(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let stage = dice.pick(0..code.stages)?;
    any(code, dice).map(|resource| resource.stage = Some(stage))
}

fn add_resource(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let resource = generate::resource(code, dice);
    let id = resource.id;
    insert(code, resource, dice)?;
    generate::link(code, id, dice)
}

fn add_group(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let group = generate::group(code, dice);
    let id = group.resources.last()?.id;
    code.groups.insert(dice.below(code.groups.len() + 1), group);
    generate::link(code, id, dice)
}

fn delete(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let id = any(code, dice)?.id;
    delete_with_its_links(code, id)
}

fn remove(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let id = any(code, dice)?.id;
    let destroy = dice.percent(30);
    code.removed.push(Removed { id, destroy });
    delete_with_its_links(code, id)
}

fn delete_module(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let scope = Some(any_module(code, dice)?.id);
    let place = code
        .groups
        .iter()
        .position(|group| group.scope() == scope)?;
    for resource in code.groups[place].resources.clone() {
        delete_with_its_links(code, resource.id);
    }
    code.groups.remove(place);
    Some(())
}

fn rename(code: &mut Code, dice: &mut Dice) -> Option<()> {
    any(code, dice).map(|resource| resource.renames += 1)
}

fn rename_without_moved(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let old = any(code, dice)?.id;
    let new = code.new_id();
    for resource in code.resources_mut() {
        let links = resource.links.iter_mut().map(|(_, to)| to);
        for id in links.chain([&mut resource.id]).filter(|id| **id == old) {
            *id = new;
        }
    }
    Some(())
}

fn rename_module(code: &mut Code, dice: &mut Dice) -> Option<()> {
    any_module(code, dice).map(|module| module.renames += 1)
}

fn rename_module_and_delete(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let group = dice.pick(&mut code.groups)?;
    group.module.as_mut()?.renames += 1;
    let id = dice.pick(&group.resources)?.id;
    delete_with_its_links(code, id)
}

fn relocate(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let id = any(code, dice)?.id;
    let resource = take(code, id)?;
    insert(code, resource, dice)
}

fn rekey(code: &mut Code, dice: &mut Dice) -> Option<()> {
    any(code, dice).map(|resource| resource.keys = generate::keys(dice, 85))
}

fn rekey_module(code: &mut Code, dice: &mut Dice) -> Option<()> {
    any_module(code, dice).map(|module| module.keys = generate::keys(dice, 85))
}

fn add_link(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let id = any(code, dice)?.id;
    generate::link(code, id, dice)
}

fn drop_link(code: &mut Code, dice: &mut Dice) -> Option<()> {
    any(code, dice)?.links.pop().map(drop)
}

fn add_depends_on(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let id = any(code, dice)?.id;
    generate::link_by(Link::DependsOn, code, id, dice)
}

fn drop_depends_on(code: &mut Code, dice: &mut Dice) -> Option<()> {
    any(code, dice).map(|resource| resource.links.retain(|(link, _)| *link != Link::DependsOn))
}

/// Reverses a `depends_on` in the root module, so that the state and the code disagree on an order.
fn reverse_link(code: &mut Code, dice: &mut Dice) -> Option<()> {
    let in_root = code.resources().filter(|(group, _)| group.module.is_none());
    let id = dice.pick(in_root)?.1.id;
    let mut resource = take(code, id)?;
    let other = resource.linked(Link::DependsOn).next()?;
    resource.links.retain(|(_, to)| *to != other);
    code.resources_mut()
        .find(|found| found.id == other)?
        .links
        .push((Link::DependsOn, id));
    let holds_other = |group: &Group| group.resources.iter().any(|found| found.id == other);
    let place = code.groups.iter().position(holds_other)?;
    let resources = vec![resource];
    code.groups.insert(
        place,
        Group {
            module: None,
            resources,
        },
    );
    Some(())
}
