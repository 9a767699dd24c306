//! The commands that list and change jobs and nodes.
