//! What a release's change does to its objects.
