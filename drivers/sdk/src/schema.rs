//! Derives the schemas that the host checks configs and settings against.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};

pub(crate) fn of<T: JsonSchema>() -> String {
    let mut settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(close));
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator().into_root_schema_for::<T>().to_value().to_string()
}

/// A misspelt key must be an error, whether or not the type denies unknown fields.
fn close(schema: &mut Schema) {
    let is_object = schema.get("type").is_some_and(|kind| match kind.as_array() {
        Some(kinds) => kinds.iter().any(|kind| kind == "object"),
        None => kind == "object",
    });
    if is_object {
        schema.ensure_object().entry("additionalProperties").or_insert(false.into());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;
    use crate::NoSettings;

    fn schema<T: JsonSchema>() -> Value {
        serde_json::from_str(&of::<T>()).expect("a schema is JSON")
    }

    #[test]
    fn a_struct_takes_only_its_own_keys_wherever_it_stands() {
        assert_eq!(schema::<NoSettings>()["additionalProperties"], false);
        assert_eq!(schema::<Option<NoSettings>>()["additionalProperties"], false);
        assert_eq!(schema::<Vec<NoSettings>>()["items"]["additionalProperties"], false);
    }

    #[test]
    fn a_map_stays_open() {
        let others = &schema::<BTreeMap<String, String>>()["additionalProperties"];
        assert_eq!(*others, json!({ "type": "string" }));
    }
}
