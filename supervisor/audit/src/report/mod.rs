//! One HTML file that shows a run or a store, and works offline.

mod page;
mod run;
mod store;
mod summary;

pub use page::write_page;
pub use run::RunReport;
pub use store::StoreReport;
