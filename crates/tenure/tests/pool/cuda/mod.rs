//! The CUDA back ends, on the stand-in for the driver or, with `TEST_ON_GPU=1`, on a real one.
//! Each test has a process, and so a driver, to itself.

mod concurrency;
mod conformance;
mod driver;
mod faults;
mod footprint;
mod ordering;
mod policy;
mod random_programs;
mod support;
mod transfers;
