//! Limits on the evaluator's memory and time. The manual lists them for users.

/// Bytes in a bundle. Its parameters are copied for every row.
pub const BUNDLE_BYTES: u64 = 8 << 20;

/// Bytes in a data file.
pub const DATA_BYTES: u64 = 64 << 20;

/// Bytes in a frame on the broker's socket, with its newline.
pub const FRAME_BYTES: u64 = 64 << 20;

/// Values in one JSON document or CSV table. A parsed value takes up to fifty times the memory of
/// its text, so the size in bytes is no bound. A base64 array counts as a handful.
pub const VALUES: usize = 1_000_000;

/// Nesting of one JSON document: the same as on the wire.
pub const DEPTH: usize = 512;

/// Rows of a dataset. A square matrix of this order takes 200 MB, and a fit holds up to two.
pub const ROWS: usize = 5_000;

/// Lines and cells of a table that is sampled or predicted, and never fitted whole.
pub const CSV_LINES: usize = 1_000_000;
pub const CSV_CELLS: usize = 10_000_000;

/// Input columns of a dataset.
pub const COLUMNS: usize = 10_000;

/// Features, or coordinates of a transformed point, for one row.
pub const FEATURE_WIDTH: usize = 65_536;

/// Nodes in a closure tree.
pub const TREE_NODES: usize = 4_096;

/// Numbers that a kernel may make the evaluator compute and keep (features, mostly): 256 MiB.
pub const KERNEL_NUMBERS: usize = 1 << 25;

/// Arithmetic for one matrix, counted in multiplications: about a minute of it.
pub const KERNEL_WORK: usize = 100_000_000_000;
