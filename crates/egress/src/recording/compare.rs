//! How a request differs from a recorded one.

use sandtest_spec::stub::glob_parts;
use serde_json::{Value, json};

use super::file::RecordedRequest;
use super::{REMOVED, REMOVED_IN_XML};

/// A wildcard that users write into a recorded request for a part that changes, such as a time.
const ANY: &str = "<any>";
const SHOWN_CHARACTERS: usize = 80;

/// One line for each difference. There is none if `sent` is the request that was recorded.
pub fn differences(recorded: &RecordedRequest, sent: &RecordedRequest) -> Vec<String> {
    let mut found = Vec::new();
    compare("", Some(&json!(recorded)), Some(&json!(sent)), &mut found);
    found
}

fn compare(path: &str, recorded: Option<&Value>, sent: Option<&Value>, found: &mut Vec<String>) {
    match (recorded, sent) {
        (Some(Value::Object(recorded)), Some(Value::Object(sent))) => {
            for key in recorded.keys().chain(sent.keys().filter(|key| !recorded.contains_key(*key))) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(&path, recorded.get(key), sent.get(key), found);
            }
        }
        (Some(Value::Array(recorded)), Some(Value::Array(sent))) => {
            for index in 0..recorded.len().max(sent.len()) {
                compare(&format!("{path}[{index}]"), recorded.get(index), sent.get(index), found);
            }
        }
        (Some(recorded), Some(_)) if recorded == ANY || recorded == REMOVED => {}
        (Some(Value::String(recorded)), Some(Value::String(sent))) if fits(recorded, sent) => {}
        _ if recorded == sent => {}
        _ => {
            let [recorded, sent] =
                [recorded, sent].map(|value| value.map_or("nothing".into(), Value::to_string));
            // Prompts are long, so show only the text around the first difference.
            let shared = recorded.chars().zip(sent.chars()).take_while(|(left, right)| left == right).count();
            let start = shared.saturating_sub(SHOWN_CHARACTERS / 2);
            found.push(format!(
                "{path}: recorded {}, sent {}",
                excerpt(&recorded, start),
                excerpt(&sent, start)
            ));
        }
    }
}

/// Whether `sent` matches `recorded`, in which `<any>` and `<removed>` match any text.
fn fits(recorded: &str, sent: &str) -> bool {
    let marked = recorded.replace(REMOVED, ANY).replace(REMOVED_IN_XML, ANY);
    glob_parts(Vec::from_iter(marked.split(ANY)).into_iter(), sent)
}

fn excerpt(text: &str, start: usize) -> String {
    let mut rest = text.chars().skip(start);
    let shown: String = rest.by_ref().take(SHOWN_CHARACTERS).collect();
    format!("{}{shown}{}", if start > 0 { "…" } else { "" }, if rest.next().is_some() { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn between(recorded: &Value, sent: &Value) -> Vec<String> {
        let [recorded, sent] = [recorded, sent].map(|json| {
            serde_json::from_value(json!({"method": "POST", "url": "/", "body": {"json": json}})).unwrap()
        });
        differences(&recorded, &sent)
    }

    #[test]
    fn order_of_keys_and_marked_parts_make_no_difference() {
        let recorded = json!({"a": 1, "at": "<any>", "key": "<removed>", "prompt": "It is <any>. Hello"});
        let sent = json!({"prompt": "It is noon. Hello", "key": "made up", "at": 1700, "a": 1});
        assert_eq!(between(&recorded, &sent), [""; 0]);
    }

    #[test]
    fn a_mark_works_in_a_prompt_of_any_length() {
        let prompt = |time: &str, end: &str| json!(format!("It is {time}. {}{end}", "word ".repeat(200_000)));
        assert_eq!(between(&prompt("<any>", ""), &prompt("noon", "")), [""; 0]);
        assert_eq!(between(&prompt("<any>", ""), &prompt("noon", "!")).len(), 1);
    }

    #[test]
    fn each_difference_is_shown_where_it_is() {
        let long = "x".repeat(100);
        let recorded = json!({"list": [1], "gone": "<any>", "prompt": format!("{long}a")});
        let sent = json!({"list": [1, 2], "prompt": format!("{long}b")});
        assert_eq!(
            between(&recorded, &sent),
            [
                "body.json.list[1]: recorded nothing, sent 2".to_owned(),
                r#"body.json.gone: recorded "<any>", sent nothing"#.to_owned(),
                format!(r#"body.json.prompt: recorded …{0}a", sent …{0}b""#, &long[..40]),
            ]
        );
    }
}
