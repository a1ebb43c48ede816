//! Derives the origins of one value from those of another, such as an object's from its member's.

use super::{Origin, Origins};

/// Members that are nested deeper than this are treated as one value, which keeps the sets small.
const MAX_PATH: usize = 6;

/// The origins of a value that has this one origin as a whole.
pub fn only(origin: Origin) -> Origins {
    [(Vec::new(), origin)].into()
}

/// The origins of a value that is computed from all of this one.
pub fn whole(origins: Origins) -> Origins {
    let all = origins.into_iter();
    all.map(|(_, origin)| (Vec::new(), origin)).collect()
}

/// The origins of an object that has this value as its member `name`.
pub fn under(name: &str, origins: Origins) -> Origins {
    let prefixed = origins.into_iter().map(|(mut path, origin)| {
        path.insert(0, name.to_owned());
        path.truncate(MAX_PATH);
        (path, origin)
    });
    prefixed.collect()
}

/// The origins of the member `name` of an object.
pub fn member(origins: &Origins, name: &str) -> Origins {
    let mut found = keys(origins);
    for (path, origin) in origins {
        if path.first().is_some_and(|first| first == name) {
            found.insert((path[1..].to_vec(), *origin));
        }
    }
    found
}

/// The keys of a collection have only those origins that the collection has as a whole.
pub fn keys(collection: &Origins) -> Origins {
    let of_whole = collection.iter().filter(|(path, _)| path.is_empty());
    of_whole.cloned().collect()
}

/// The origins of an arbitrary item of a collection, which may be a list or a map.
pub fn any_item(collection: &Origins) -> Origins {
    let mut found = collection.clone();
    for (path, origin) in collection {
        found.insert((path.iter().skip(1).cloned().collect(), *origin));
    }
    found
}

/// What is read from a file does not depend on where the checkout is.
pub fn without_checkout(mut origins: Origins) -> Origins {
    origins.retain(|(_, origin)| *origin != Origin::Checkout);
    origins
}
