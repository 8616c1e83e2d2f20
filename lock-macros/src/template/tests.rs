//! Seeded properties of the template reader.

use fastrand::Rng;

use super::*;

const CASES: u64 = 3000;

/// A placeholder as typed, the expression that it stands for, and its format style.
const PLACEHOLDERS: [(&str, &str, &str); 13] = [
    ("id", "id", ""),
    (" id ", "id", ""),
    ("id:08", "id", ":08"),
    ("type:?", "r#type", ":?"),
    ("self.name", "self.name", ""),
    ("self.0.1.type:>4", "self.0.1.r#type", ":>4"),
    ("PREFIX", "PREFIX", ""),
    ("Self::NAME", "Self::NAME", ""),
    ("crate::keys::ALL.0:x", "crate::keys::ALL.0", ":x"),
    ("id.len()", "id.len()", ""),
    ("self.order( ).0.type():>4", "self.order().0.r#type()", ":>4"),
    ("today()", "today()", ""),
    ("Self::name().len():?", "Self::name().len()", ":?"),
];

fn parse(source: &str) -> syn::Result<Template> {
    Template::parse(&LitStr::new(source, Span::call_site()))
}

/// Up to eight characters, with many that mean something in a template.
fn noise(rng: &mut Rng) -> String {
    let length = rng.usize(..=8);
    let character = |_| match rng.u8(..4) {
        0 => rng.char(..),
        _ => rng.choice("{{}}::.()id0 \"\\#".as_bytes()).map(|&byte| char::from(byte)).unwrap(),
    };
    (0..length).map(character).collect()
}

fn escape(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

#[test]
fn a_template_is_read_back_as_the_pieces_that_it_was_made_of() {
    for seed in 0..CASES {
        let rng = &mut Rng::with_seed(seed);
        let (mut source, mut text, mut format) = (String::new(), String::new(), String::new());
        let mut values = Vec::new();
        for _ in 0..rng.usize(..8) {
            if rng.bool() {
                let piece = noise(rng);
                source += &escape(&piece);
                format += &escape(&piece);
                text += &piece;
            } else {
                let (typed, value, style) = rng.choice(PLACEHOLDERS).unwrap();
                source.extend(["{", typed, "}"]);
                format.extend(["{", style, "}"]);
                values.push(value);
            }
        }
        let template = parse(&source).unwrap_or_else(|error| panic!("{source:?}: {error}"));
        let spelling = |each: &Placeholder| each.value(&[]).to_string().replace(' ', "");
        let found: Vec<_> = template.placeholders.iter().map(spelling).collect();
        assert_eq!(found, values, "{source:?}");
        assert_eq!((template.text, template.format), (text, format));
    }
}

#[test]
fn one_stray_brace_is_always_refused() {
    for seed in 0..CASES {
        let rng = &mut Rng::with_seed(seed);
        let (before, after) = (escape(&noise(rng)), escape(&noise(rng)));
        let source = format!("{before}{}{after}", rng.choice(["-{-", "-}-"]).unwrap());
        assert!(parse(&source).is_err(), "{source:?}");
    }
}

#[test]
fn noise_is_either_kept_exactly_or_refused_with_a_remedy() {
    for seed in 0..CASES {
        let source = noise(&mut Rng::with_seed(seed));
        match parse(&source) {
            Ok(template) if template.placeholders.is_empty() => {
                assert_eq!(escape(&template.text), source);
            }
            Ok(template) => assert!(template.text.len() < source.len(), "{source:?}"),
            Err(error) => assert!(error.to_string().contains("; "), "{source:?}: {error}"),
        }
    }
}
