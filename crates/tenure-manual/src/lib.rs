//! The manual's pages as documentation, so that `cargo test` runs their Rust examples.
//! They run in this folder, so `models` is a link to the bundled ones.

#[cfg(doctest)]
macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../../", $path))]
        struct $name;
    )*};
}

#[cfg(doctest)]
pages! {
    Readme: "README.md",
    Arenas: "docs/arenas.md",
    Gpu: "docs/gpu.md",
    Planner: "docs/planner.md",
    Pool: "docs/pool.md",
}
