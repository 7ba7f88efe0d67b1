//! The task format, through the `task` module's public interface.

mod contract;
mod damage;
mod fixture;
mod load;
mod program;
mod results;
mod syntax;
mod view;
