//! The functions that a template may call, and how Go prints and tests values.

use serde_json::Value;

pub type Function = fn(&[Value]) -> Result<Value, String>;

/// What Go prints for a key that a map lacks. It counts as false.
pub const NO_VALUE: &str = "<no value>";
/// The longest text that `join` makes, and the widest field of `printf`.
const MAX_JOINED: usize = 16 << 20;
const MAX_WIDTH: usize = 1000;

const FUNCTIONS: [(&str, Function); 20] = [
    ("and", |values| first_or_last(values, false)),
    ("eq", |values| is_among_the_rest(values).map(Value::from)),
    ("ge", |values| numbers(values).map(|(a, b)| (a >= b).into())),
    ("gt", |values| numbers(values).map(|(a, b)| (a > b).into())),
    ("index", index),
    ("join", join),
    ("json", |values| exactly(values).map(|[value]| value.to_string().into())),
    ("le", |values| numbers(values).map(|(a, b)| (a <= b).into())),
    ("len", length),
    ("lower", |values| {
        exactly(values).map(|[text]| show(text).to_lowercase().into())
    }),
    ("lt", |values| numbers(values).map(|(a, b)| (a < b).into())),
    ("ne", |values| is_among_the_rest(values).map(|is| (!is).into())),
    ("not", |values| exactly(values).map(|[value]| (!is_true(value)).into())),
    ("or", |values| first_or_last(values, true)),
    ("print", |values| Ok(show_all(values, "").into())),
    ("printf", printf),
    ("println", |values| Ok((show_all(values, " ") + "\n").into())),
    ("split", split),
    ("truncate", truncate),
    ("upper", |values| {
        exactly(values).map(|[text]| show(text).to_uppercase().into())
    }),
];

pub fn named(name: &str) -> Result<Function, String> {
    match FUNCTIONS.iter().find(|(known, _)| *known == name) {
        Some(&(_, function)) => Ok(function),
        None => Err(format!("function {name:?} not defined")),
    }
}

pub fn show(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        // What is null in Docker's JSON is an empty list in Go.
        Value::Null => "[]".into(),
        Value::Array(items) => format!("[{}]", show_all(items, " ")),
        Value::Object(map) => {
            let mut entries: Vec<String> = map.iter().map(|(key, item)| format!("{key}:{}", show(item))).collect();
            entries.sort();
            format!("map[{}]", entries.join(" "))
        }
        other => other.to_string(),
    }
}

fn show_all(values: &[Value], separator: &str) -> String {
    values.iter().map(show).collect::<Vec<_>>().join(separator)
}

pub fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(truth) => *truth,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty() && text != NO_VALUE,
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
    }
}

/// Returns one label of a row of `docker ps`, whose `Labels` are written `a=1,b=2`.
pub fn label(row: &Value, name: &Value) -> Value {
    let prefix = show(name) + "=";
    let mut labels = row["Labels"].as_str().unwrap_or_default().split(',');
    labels
        .find_map(|label| label.strip_prefix(&prefix))
        .unwrap_or("")
        .into()
}

fn exactly<const N: usize>(values: &[Value]) -> Result<&[Value; N], String> {
    let wrong_count = |_| format!("wrong number of args: want {N} got {}", values.len());
    values.try_into().map_err(wrong_count)
}

fn first_and_rest(values: &[Value]) -> Result<(&Value, &[Value]), String> {
    values.split_first().ok_or("a function has no arguments".into())
}

fn numbers(values: &[Value]) -> Result<(i64, i64), String> {
    let [a, b] = exactly(values)?;
    a.as_i64().zip(b.as_i64()).ok_or("only numbers can be compared".into())
}

/// Returns the first value whose truth is `wanted`, or else the last.
fn first_or_last(values: &[Value], wanted: bool) -> Result<Value, String> {
    let found = values.iter().find(|value| is_true(value) == wanted).or(values.last());
    found.cloned().ok_or("a function has no arguments".into())
}

fn is_among_the_rest(values: &[Value]) -> Result<bool, String> {
    first_and_rest(values).map(|(first, rest)| rest.contains(first))
}

fn index(values: &[Value]) -> Result<Value, String> {
    let (mut value, keys) = first_and_rest(values)?;
    for key in keys {
        value = match (value, key.as_str(), key.as_u64()) {
            (Value::Object(map), Some(key), _) => match map.get(key) {
                Some(found) => found,
                None => return Ok("".into()),
            },
            (Value::Array(items), _, Some(position)) => items.get(position as usize).ok_or("index out of range")?,
            _ => return Err(format!("can't index {} with {key}", show(value))),
        };
    }
    Ok(value.clone())
}

fn join(values: &[Value]) -> Result<Value, String> {
    let [list, separator] = exactly(values)?;
    let separator = show(separator);
    match list {
        Value::Null => Ok("".into()),
        Value::Array(items) if items.len() * separator.len() > MAX_JOINED => Err("it computes too much".into()),
        Value::Array(items) => Ok(show_all(items, &separator).into()),
        _ => Err("join needs a list".into()),
    }
}

fn length(values: &[Value]) -> Result<Value, String> {
    match exactly(values)? {
        [Value::Null] => Ok(0.into()),
        [Value::String(text)] => Ok(text.len().into()),
        [Value::Array(items)] => Ok(items.len().into()),
        [Value::Object(map)] => Ok(map.len().into()),
        [other] => Err(format!("{other} has no length")),
    }
}

fn split(values: &[Value]) -> Result<Value, String> {
    let [text, separator] = exactly(values)?;
    Ok(show(text).split(&show(separator)).collect())
}

fn truncate(values: &[Value]) -> Result<Value, String> {
    let [text, length] = exactly(values)?;
    let length = length.as_u64().ok_or("truncate needs a length")?;
    Ok(show(text).chars().take(length as usize).collect::<String>().into())
}

/// Knows `%s`, `%v`, `%d`, `%t` and `%q`, with a width and a precision.
fn printf(values: &[Value]) -> Result<Value, String> {
    let (format, arguments) = first_and_rest(values)?;
    let format = show(format);
    let mut arguments = arguments.iter();
    let mut text = String::new();
    let mut rest = format.as_str();
    while let Some((before, directive)) = rest.split_once('%') {
        text += before;
        let verb_at = directive.find(|c: char| !c.is_ascii_digit() && c != '-' && c != '.');
        let (flags, from_verb) = directive.split_at(verb_at.ok_or("printf has a % without a verb")?);
        let mut next = || arguments.next().ok_or("printf has too few arguments");
        let shown = match from_verb.as_bytes()[0] {
            b'%' => "%".to_owned(),
            b's' | b'v' | b'd' | b't' => show(next()?),
            b'q' => Value::from(show(next()?)).to_string(),
            _ => return Err("printf knows only %s, %v, %d, %t and %q".into()),
        };
        text += &padded(&shown, flags);
        rest = &from_verb[1..];
    }
    Ok((text + rest).into())
}

/// Applies flags such as `-20.12` to `text`.
fn padded(text: &str, flags: &str) -> String {
    let (width, precision) = flags.split_once('.').unwrap_or((flags, ""));
    let text: String = text.chars().take(precision.parse().unwrap_or(usize::MAX)).collect();
    let columns = width.trim_start_matches('-').parse().unwrap_or(0).min(MAX_WIDTH);
    match width.chars().next() {
        Some('-') => format!("{text:<columns$}"),
        Some('0') => format!("{text:0>columns$}"),
        _ => format!("{text:>columns$}"),
    }
}
