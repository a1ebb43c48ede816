//! Several plans give the result of one apply, in the order of the stages.

mod before_any_change;
mod each_change_once;
mod initialization;
mod moves;
mod one_answer;
mod one_value;
mod order;
