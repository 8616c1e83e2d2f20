//! Makes doc tests of the Rust snippets in the README and in `docs/`.

macro_rules! pages {
    ($($name:ident)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../docs/", stringify!($name), ".md"))]
            mod $name {}
        )*

        #[test]
        fn every_page_with_rust_in_it_is_listed() {
            for page in std::fs::read_dir("../docs").unwrap() {
                let path = page.unwrap().path();
                let listed = [$(stringify!($name)),*].iter().any(|name| path.file_stem().unwrap() == *name);
                let has_rust = std::fs::read_to_string(&path).unwrap().contains("```rust");
                assert_eq!(listed, has_rust, "{path:?}");
            }
        }
    };
}

pages!(batch java locks services testing);

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}
