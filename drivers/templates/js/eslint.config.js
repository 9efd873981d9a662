import js from "@eslint/js";

export default [
  js.configs.recommended,
  // The type check knows the engine's globals, and finds undefined names.
  { rules: { "no-undef": "off" } },
];
