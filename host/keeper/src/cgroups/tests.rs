//! Plans for each kind of node, on directories that look like its cgroups.
