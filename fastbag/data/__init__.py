"""Read table files, frames and arrays, and encode them as the matrices that trees are grown on."""
