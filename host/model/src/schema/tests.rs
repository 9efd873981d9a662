use serde_json::json;

use super::*;

/// As a generator writes it.
fn schema() -> Schema {
    let source = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "required": ["image", "user"],
        "properties": {
            "image": {"type": "string", "minLength": 1, "description": "What to run.\nMore."},
            "user": {"type": ["string", "null"], "pattern": "^[a-z]+$"},
            "args": {"type": "array", "items": {"type": "string"}, "default": []},
            "retries": {"type": "integer", "format": "uint8", "default": 3},
            "share": {"type": "number", "exclusiveMinimum": 0, "multipleOf": 0.1},
            "init": {"type": "boolean"},
            "pull": {"oneOf": [{"const": "always"}, {"const": "never"}]},
            "labels": {"type": "object", "additionalProperties": {"type": "string"}},
            "mount": {"type": "array", "items": {"$ref": "#/$defs/Mount"}, "uniqueItems": true},
            "root": {"anyOf": [{"$ref": "#/$defs/Mount"}, {"type": "null"}]},
        },
        "$defs": {"Mount": {
            "type": "object",
            "required": ["target"],
            "properties": {"target": {"type": "string"}, "readonly": {"type": "boolean", "default": false}},
        }},
    });
    Schema::parse(&source.to_string()).unwrap()
}

fn with_image(mut value: Value) -> Value {
    value["image"] = "a".into();
    value
}

fn with_property(property: Value) -> Result<Schema, SchemaError> {
    Schema::parse(&json!({"properties": {"a": property}}).to_string())
}

#[test]
fn values_are_converted_as_in_hcl_and_defaults_are_filled_in() {
    let given = json!({
        "image": 7, "args": [1.5, true], "share": "0.3", "init": "true", "pull": null,
        "labels": [{"a": 1}, {"b": "c"}], "mount": {"target": "/a"}, "root": [{"target": "/"}],
    });
    let expected = json!({
        "image": "7", "user": null, "args": ["1.5", "true"], "retries": 3, "share": 0.3,
        "init": true, "labels": {"a": "1", "b": "c"},
        "mount": [{"target": "/a", "readonly": false}], "root": {"target": "/", "readonly": false},
    });
    assert_eq!(schema().conform(&given).unwrap(), expected);
    assert_eq!(schema().conform(&expected).unwrap(), expected);
}

#[test]
fn a_mismatch_names_the_key() {
    let mount = json!({"target": "/"});
    for (given, expected) in [
        (json!({"arg": []}), "unknown key `arg`; did you mean `args`?"),
        (json!({"args": "-v"}), "`args` must be a list, not a string; for example: [\"a\", \"b\"]"),
        (json!({"args": ["a", []]}), "`args[1]` must be a string, not a list"),
        (json!({"retries": 1.5}), "`retries` must be a whole number"),
        (json!({"retries": 256}), "`retries` must be at most 255"),
        (json!({"retries": -1}), "`retries` must be at least 0"),
        (json!({"share": 0}), "`share` must be more than 0"),
        (json!({"share": 0.25}), "`share` must be a multiple of 0.1"),
        (json!({"share": "NaN"}), "`share` must be a number, not a string"),
        (json!({"init": "yes"}), "`init` must be true or false, not a string"),
        (json!({"pull": "nevr"}), "`pull` must be one of \"always\", \"never\"; did you mean"),
        (json!({"user": "Root"}), "`user` must match the pattern ^[a-z]+$"),
        (json!({"mount": [mount, {}]}), "`mount[1].target` is required"),
        (json!({"mount": [mount, mount]}), "`mount` must not hold the same item twice"),
        (json!({"root": [mount, mount]}), "`root` may be given only once"),
    ] {
        let error = schema().conform(&with_image(given)).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    let missing = schema().conform(&Value::Null).unwrap_err();
    assert_eq!(missing.to_string(), "`image` is required; What to run.");
    assert_eq!(missing.path, ["image".into()]);
}

#[test]
fn a_mismatch_never_repeats_the_value() {
    for key in ["args", "retries", "init", "pull", "user", "labels"] {
        let error = schema().conform(&with_image(json!({key: "hunter2"}))).unwrap_err();
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn a_reference_passes_for_a_scalar_until_it_is_resolved() {
    let scalar = with_image(json!({"retries": "${NOMAD_META_n}"}));
    assert_eq!(schema().check_unresolved(&scalar), Ok(()));
    assert!(schema().conform(&scalar).is_err());
    assert!(schema().check_unresolved(&with_image(json!({"args": "${X}"}))).is_err());
}

#[test]
fn json_text_stands_for_a_list_in_settings_but_not_in_a_job_file() {
    let given = with_image(json!({"args": "[\"a\"]"}));
    assert_eq!(schema().conform(&given).unwrap()["args"], json!(["a"]));
    assert!(schema().check_unresolved(&given).is_err());
}

#[test]
fn an_empty_schema_takes_any_block() {
    let block = json!({"a": [1, {"b": null}]});
    for text in ["{}", "true", r#"{"type": "object"}"#] {
        let schema = Schema::parse(text).unwrap();
        assert_eq!(schema.conform(&block).unwrap(), block);
        assert!(schema.conform(&json!(1)).is_err());
    }
}

#[test]
fn a_default_that_does_not_fit_is_left_to_the_driver() {
    let schema = with_property(json!({"type": "integer", "minimum": 1, "default": 0})).unwrap();
    assert_eq!(schema.conform(&json!({})).unwrap(), json!({}));
}

#[test]
fn what_is_outside_the_subset_is_refused_with_its_place() {
    for (property, expected) in [
        (json!({"$ref": "https://example.com/schema"}), "must point into this schema"),
        (json!({"$ref": "#/$defs/Nope"}), "points at nothing"),
        (json!({"$ref": "#"}), "cycle"),
        (json!({"$ref": "#/properties/a"}), "cycle"),
        (json!({"type": ["string", "integer"]}), "must name one type"),
        (json!({"anyOf": [{"type": "string"}, {"type": "integer"}]}), "may join only"),
        (json!({"if": {}}), "`if` is not supported"),
        (json!({"minimun": 1}), "did you mean `minimum`?"),
        (json!({"pattern": "(?=a)"}), "`pattern` is not supported"),
        (json!({"properties": {}, "required": ["b"]}), "not in `properties`"),
        (json!(false), "must be an object or `true`"),
    ] {
        let error = with_property(property).unwrap_err().to_string();
        assert!(error.contains(expected) && error.ends_with("(at #/properties/a)"), "{error}");
    }
    for text in ["", "[]", r#"{"type": "string"}"#, &" ".repeat(2 << 20), &"[".repeat(100_000)] {
        assert!(Schema::parse(text).is_err());
    }
}

#[test]
fn references_cannot_nest_or_multiply_without_bound() {
    let levels = |count: usize, keys: &[&str]| {
        let link = |to: usize| json!({"$ref": format!("#/$defs/{to}")});
        let level = |n: usize| json!({"properties": Value::from_iter(keys.iter().map(|key| (*key, link(n + 1))))});
        let mut definitions = Value::from_iter((0..count).map(|n| (n.to_string(), level(n))));
        definitions[count.to_string()] = json!({"type": "string"});
        Schema::parse(&json!({"$ref": "#/$defs/0", "$defs": definitions}).to_string())
    };
    assert!(levels(30, &["a"]).is_ok());
    assert!(levels(1000, &["a"]).unwrap_err().to_string().contains("nests deeper"));
    assert!(levels(30, &["a", "b"]).unwrap_err().to_string().contains("too large"));
}

#[test]
fn defaults_cannot_multiply_without_bound() {
    let item = json!({"properties": {"big": {"default": "x".repeat(100_000)}}});
    let schema = with_property(json!({"items": item})).unwrap();
    let error = schema.conform(&json!({"a": vec![json!({}); 1000]})).unwrap_err();
    assert!(error.problem.contains("exceed 4 MiB"), "{error}");
}
