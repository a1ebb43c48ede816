//! Knowledge about clouds, controllers and errors, as embedded data.
