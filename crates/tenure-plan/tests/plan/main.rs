//! The planner, through its public interface.

mod bad_input;
mod lifetimes;
mod limits;
mod optimum;
mod oracle;
mod samples;
mod verifier;
