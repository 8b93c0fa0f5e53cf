// For lint_scripts.py.

const OF_THE_TEMPLATES = ["EXPLORER", "INPUTS", "NOTABLE", "PLOTS", "Plotly"];
// Only those in use. A browser also has `name`, `top` and `event`, which would hide a slip.
const OF_THE_BROWSER = [
  "DOMParser", "Image", "URLSearchParams", "addEventListener", "atob", "document", "history",
  "innerWidth", "location", "matchMedia", "setTimeout",
];
const RULES = [
  "array-callback-return", "consistent-return", "eqeqeq", "no-cond-assign", "no-const-assign",
  "no-constant-binary-expression", "no-constant-condition", "no-dupe-else-if", "no-dupe-keys",
  "no-eval", "no-func-assign", "no-global-assign", "no-redeclare", "no-self-assign",
  "no-self-compare", "no-shadow", "no-undef", "no-unreachable", "no-unsafe-negation",
  "no-unsafe-optional-chaining", "no-unused-expressions", "no-unused-vars",
  "no-useless-assignment", "no-var", "prefer-const", "use-isnan", "valid-typeof",
];

function allSetTo(value, names) {
  return Object.fromEntries(names.map((name) => [name, value]));
}

export default [
  {
    languageOptions: {
      sourceType: "script",
      globals: allSetTo("readonly", [...OF_THE_TEMPLATES, ...OF_THE_BROWSER]),
    },
    rules: allSetTo("error", RULES),
  },
];
