//! Embeddings that depend only on their input. Texts with words in common are nearer than others.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::Prompt;
use super::endpoint::Provider;

const MAX_INPUTS: usize = 2048;
const MAX_DIMENSIONS: usize = 8192;
/// Parts of the names of well-known models, and the length of their vectors.
const DIMENSIONS: &[(&str, usize)] = &[
    ("3-large", 3072),
    ("gemini-embedding", 3072),
    ("embed-text-v1", 1536),
    ("titan", 1024),
    ("mistral", 1024),
    ("mxbai", 1024),
    ("bge-m3", 1024),
    ("nomic", 768),
    ("text-embedding-00", 768),
    ("minilm", 384),
];

pub fn respond(provider: Provider, prompt: &Prompt<'_>) -> Result<Value, String> {
    let (body, count) = (&prompt.body, prompt.usage.input);
    let vector = |input: &Value, wanted: &Value| {
        Ok::<_, String>(embed(input, dimensions(provider, &prompt.model, wanted)?))
    };
    let each_input = || {
        inputs(&body["input"])?
            .iter()
            .map(|it| vector(it, &body["dimensions"]))
            .collect::<Result<Vec<_>, _>>()
    };
    let of_gemini = |asked: &Value| {
        let parts = asked["content"]["parts"].as_array().into_iter().flatten();
        let text: String =
            parts.map(|part| part["text"].as_str().map_or_else(|| part.to_string(), str::to_owned)).collect();
        vector(&text.into(), &asked["outputDimensionality"]).map(|values| json!({"values": values}))
    };
    Ok(match provider {
        Provider::Gemini if body["requests"].is_null() => json!({"embedding": of_gemini(body)?}),
        Provider::Gemini => {
            json!({"embeddings": inputs(&body["requests"])?.iter().map(of_gemini).collect::<Result<Value, _>>()?})
        }
        Provider::Bedrock => {
            json!({"embedding": vector(&body["inputText"], &body["dimensions"])?, "inputTextTokenCount": count})
        }
        Provider::Ollama if body["input"].is_null() => {
            json!({"embedding": vector(&body["prompt"], &Value::Null)?})
        }
        Provider::Ollama => {
            json!({"model": prompt.model, "embeddings": each_input()?, "prompt_eval_count": count})
        }
        Provider::OpenAi | Provider::Anthropic => {
            let item = |(index, vector): (usize, Vec<f32>)| {
                let bytes = || Vec::from_iter(vector.iter().flat_map(|it| it.to_le_bytes()));
                let encoded = if body["encoding_format"] == "base64" {
                    STANDARD.encode(bytes()).into()
                } else {
                    json!(vector)
                };
                json!({"object": "embedding", "index": index, "embedding": encoded})
            };
            let data = Value::from_iter(each_input()?.into_iter().enumerate().map(item));
            json!({"object": "list", "data": data, "model": prompt.model, "usage": {"prompt_tokens": count, "total_tokens": count}})
        }
    })
}

/// A list of numbers is one input, which the client has turned into tokens.
fn inputs(input: &Value) -> Result<&[Value], String> {
    match input.as_array() {
        Some(list) if list.first().is_some_and(Value::is_number) => Ok(std::slice::from_ref(input)),
        Some(list) if list.len() > MAX_INPUTS => {
            Err(format!("one request may ask for {MAX_INPUTS} embeddings"))
        }
        Some(list) => Ok(list),
        None => Ok(std::slice::from_ref(input)),
    }
}

fn dimensions(provider: Provider, model: &str, wanted: &Value) -> Result<usize, String> {
    if wanted.is_null() {
        let known = DIMENSIONS.iter().find(|(name, _)| model.contains(name));
        return Ok(known.map_or(if provider == Provider::OpenAi { 1536 } else { 768 }, |(_, length)| *length));
    }
    let length = wanted.as_u64().and_then(|length| length.try_into().ok());
    length
        .filter(|it| (1..=MAX_DIMENSIONS).contains(it))
        .ok_or_else(|| format!("an embedding has 1 to {MAX_DIMENSIONS} dimensions"))
}

/// A vector of length 1. Each word, and the whole input, adds to the few places that its hash chooses.
fn embed(input: &Value, dimensions: usize) -> Vec<f32> {
    let text = input.as_str().map_or_else(|| input.to_string(), str::to_owned);
    let (lower, mut vector) = (text.to_lowercase(), vec![0.0_f32; dimensions]);
    let words = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    for hash in
        words.map(|word| blake3::hash(word.as_bytes())).chain([blake3::keyed_hash(&[0; 32], text.as_bytes())])
    {
        for &[high, low, weight] in hash.as_bytes().as_chunks().0 {
            vector[usize::from(u16::from_be_bytes([high, low])) % dimensions] += f32::from(weight) - 127.5;
        }
    }
    let length = vector.iter().map(|it| it * it).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.into_iter().map(|it| it / length).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_with_words_in_common_are_nearer() {
        let similarity = |first: &str, second: &str| {
            let [first, second] = [first, second].map(|text| embed(&text.into(), 768));
            first.iter().zip(second).map(|(left, right)| left * right).sum::<f32>()
        };
        assert!((similarity("", "") - 1.0).abs() < 1e-5);
        assert!((0.4..0.9).contains(&similarity("The red fox", "a fox is red")));
        assert!(similarity("The red fox", "paid invoices").abs() < 0.15);
    }
}
