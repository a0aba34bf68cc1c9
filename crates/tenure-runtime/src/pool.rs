//! The process's one pool.

use std::env;
use std::ffi::OsString;

use tenure::{Error, Manager, Place, Pool, PoolBuilder};

use crate::ram;

/// Its settings, from the environment.
pub fn settings() -> tenure::Result<PoolBuilder> {
    // The pool knows only sizes. It names a value that is no share either.
    let resolve = |value: OsString| {
        value.to_str().and_then(|it| ram::parse(it).ok()).map_or(value, |it| it.to_string().into())
    };
    let variables = env::vars_os()
        .map(|(name, value)| if name == ram::VARIABLE { (name, resolve(value)) } else { (name, value) });
    PoolBuilder::default().frugal(true).settings_from(variables)
}

/// Makes it, unless it is there.
pub fn start(settings: PoolBuilder) -> tenure::Result<&'static Pool> {
    match Manager::global().configure(settings) {
        Err(Error::AlreadyConfigured(_)) => get(),
        made => made,
    }
}

#[inline]
pub fn get() -> tenure::Result<&'static Pool> {
    Manager::global().pool(Place::Host)
}
