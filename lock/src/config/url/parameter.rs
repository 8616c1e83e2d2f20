//! One `name=value` of a URL: what it means, and what can be said of it without showing a password.

use std::time::Duration;

use rules::quoted;
use url::form_urlencoded;

use super::names;

pub(super) const ENCODE: &str =
    "in a password or a parameter, write % @ / ? # & as %25 %40 %2F %3F %23 %26";

/// In these a `+` is a space, as in a form. Every release must read the same `prefix` from a URL, or
/// they would not exclude each other. Anywhere else it is a plus, of which generated passwords are full.
const PLUS_IS_SPACE: [&str; 6] =
    ["prefix", "label", "timeout", "max_outage", "restart_grace", "ttl"];

/// A parameter whose name is known.
pub(super) struct Parameter {
    /// As [`names::meaning`] gives it.
    name: &'static str,
    typed_name: String,
    value: String,
    /// A mistyped separator puts the password into another parameter's name or value.
    may_be_secret: bool,
}

impl Parameter {
    pub(super) fn parse_all(query: &str) -> Result<Vec<Self>, String> {
        let (mut parameters, mut may_be_secret) = (Vec::new(), false);
        for pair in query.split('&').filter(|pair| !pair.trim().is_empty()) {
            let (typed_name, value) = decode(pair);
            may_be_secret |= format!("{typed_name}={value}").to_lowercase().contains("pass");
            let name = names::meaning(&typed_name);
            let name = name.ok_or_else(|| unknown(&typed_name, may_be_secret))?;
            let value = match PLUS_IS_SPACE.contains(&name) {
                true => value,
                false => decode(&pair.replace('+', "%2B")).1,
            };
            parameters.push(Self { name, typed_name, value, may_be_secret });
        }
        Ok(parameters)
    }

    pub(super) fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn value(&self) -> &str {
        &self.value
    }

    pub(super) fn number(&self) -> Result<u32, String> {
        self.value.trim().parse().map_err(|_| format!("{} is not a number", quoted(&self.value)))
    }

    pub(super) fn time(&self) -> Result<Duration, String> {
        rules::parse_duration(&self.value)
    }

    pub(super) fn switch(&self) -> Result<bool, String> {
        match self.value.trim().to_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
            "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
            _ => Err(format!("{} is neither true nor false", quoted(&self.value))),
        }
    }

    /// The whole message for a `problem` that may quote the value.
    pub(super) fn refusal(&self, problem: &str) -> String {
        let (name, value) = (quoted(self.typed_name.trim()), quoted(&self.value));
        if self.may_be_secret && problem.contains(&value) {
            return format!("parameter {name}: {}; {ENCODE}", problem.replace(&value, "its value"));
        }
        format!("parameter {name}: {problem}")
    }
}

fn decode(pair: &str) -> (String, String) {
    form_urlencoded::parse(pair.as_bytes()).into_owned().next().unwrap_or_default()
}

fn unknown(typed: &str, may_be_secret: bool) -> String {
    // What follows a `:` that was typed for the `=` is a value.
    let is_in_name = |char: char| char.is_alphanumeric() || "_-.".contains(char);
    let name = typed.trim().split(|char| !is_in_name(char)).next().unwrap_or_default();
    let advice = match names::nearest(name) {
        Some(nearest) if names::meaning(name).is_some() => format!("write {nearest}=VALUE"),
        Some(nearest) => format!("did you mean {nearest}?"),
        None => format!("the parameters are {}", names::OURS.replace(' ', ", ")),
    };
    if may_be_secret {
        return format!("a parameter at or after the password is unknown; {ENCODE}; {advice}");
    }
    format!("parameter {}: unknown; {advice}", quoted(name))
}
