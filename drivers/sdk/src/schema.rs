//! Derives schemas in the subset of JSON Schema that the host accepts.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

pub(crate) fn of<T: JsonSchema>() -> String {
    let mut settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(simplify));
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator().into_root_schema_for::<T>().to_value().to_string()
}

fn simplify(schema: &mut Schema) {
    drop_null(schema);
    list_variants(schema);
    // A misspelt key must be an error, whether or not the type denies unknown fields.
    if schema.get("type").is_some_and(|kind| kind == "object") {
        schema.ensure_object().entry("additionalProperties").or_insert(false.into());
    }
}

/// An `Option` is a key that may be left out, not one that may be null.
fn drop_null(schema: &mut Schema) {
    if let Some(Value::Array(choices)) = schema.get("anyOf")
        && let [Value::Object(some), none] = choices.as_slice()
        && none["type"] == "null"
    {
        let some = some.clone();
        schema.remove("anyOf");
        for (key, value) in some {
            schema.ensure_object().entry(key).or_insert(value);
        }
    }
    if let Some(Value::Array(kinds)) = schema.get("type")
        && let [kind, none] = kinds.as_slice()
        && none == "null"
    {
        schema.insert("type".into(), kind.clone());
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
}

/// Documenting a variant of a plain enum turns its `enum` into a `oneOf`. This turns it back.
fn list_variants(schema: &mut Schema) {
    let Some(Value::Array(choices)) = schema.get("oneOf") else { return };
    let mut names = Vec::new();
    for choice in choices {
        match (&choice["const"], &choice["enum"]) {
            (name @ Value::String(_), _) => names.push(name.clone()),
            (_, Value::Array(several)) => names.extend_from_slice(several),
            _ => return,
        }
    }
    schema.remove("oneOf");
    schema.insert("type".into(), "string".into());
    schema.insert("enum".into(), names.into());
}
