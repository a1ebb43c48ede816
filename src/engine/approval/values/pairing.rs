//! Pairs the items of a list that may have changed its order with the nodes that were agreed.

/// Says whether a node fits an item. Both are given by their index.
type Fits<'f> = &'f dyn Fn(usize, usize) -> bool;

/// Whether each item can have a node of its own that fits it.
pub fn can_pair(nodes: usize, items: usize, fits: Fits<'_>) -> bool {
    let mut item_of_node = vec![None; nodes];
    (0..items).all(|item| pair(item, fits, &mut item_of_node, &mut vec![false; nodes]))
}

/// Gives the item a node. If that node is taken, its item must find another one.
fn pair(
    item: usize,
    fits: Fits<'_>,
    item_of_node: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    for node in 0..item_of_node.len() {
        if tried[node] || !fits(node, item) {
            continue;
        }
        tried[node] = true;
        let holder = item_of_node[node];
        if holder.is_none_or(|holder| pair(holder, fits, item_of_node, tried)) {
            item_of_node[node] = Some(item);
            return true;
        }
    }
    false
}
