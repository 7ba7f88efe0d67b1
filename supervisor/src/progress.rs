//! A bar on standard error, if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::options::Common;

/// It is cleared when it is dropped.
pub fn bar(work: &'static str, total: usize, common: &Common) -> ProgressBar {
    // The logs would tear it.
    if common.follow {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{spinner} {prefix} {bar:24} {pos}/{len} {elapsed}");
    let bar = ProgressBar::new(total as u64)
        .with_style(style.expect("the template is valid"))
        .with_prefix(work)
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}
