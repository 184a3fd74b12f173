// A form for a tool's arguments. It only collects text: the bridge checks that against the real schema.

import { h } from "./dom.js";

/** `values` maps each argument's name to what has been typed for it. */
export function argumentsForm(schema, values) {
  const fields = fieldsOf(schema);
  if (!fields.length) return h("p.muted", null, "It takes no arguments.");
  return fields.map((field, place) => {
    const props = {
      id: `argument-${place}`,
      value: values.get(field.name) ?? "",
      "aria-required": field.isRequired,
      "aria-describedby": `about-${place}`,
      oninput: (event) => {
        values.set(field.name, event.target.value);
      },
    };
    return h(
      "div.field",
      { key: field.name },
      h(
        "div.spread",
        null,
        h("label.name", { for: props.id }, field.name),
        h("span.muted", null, field.type, field.isRequired && ", required"),
      ),
      control(field, props),
      h("p.muted.clamp", { id: `about-${place}` }, field.description),
    );
  });
}

/** The JSON is put together as text, so that a number arrives exactly as it was typed. */
export function argumentsText(schema, values) {
  const pairs = fieldsOf(schema).flatMap((field) => {
    const typed = values.get(field.name) ?? "";
    const isText = field.type === "string" && !field.choices;
    if (!typed && !(isText && field.isRequired)) return [];
    return `${JSON.stringify(field.name)}:${!isText && isJson(typed) ? typed : JSON.stringify(typed)}`;
  });
  return `{${pairs.join(",")}}`;
}

function fieldsOf(schema) {
  const required = Array.isArray(schema.required) ? schema.required : [];
  const fields = Object.entries(schema.properties).map(([name, given]) => {
    const own = { ...onlyOption(given), ...given };
    const types = [own.type].flat().filter((type) => typeof type === "string" && type !== "null");
    const type = types.length === 1 ? types[0] : "JSON";
    const choices = Array.isArray(own.enum) ? own.enum : type === "boolean" ? [true, false] : null;
    const description = typeof own.description === "string" ? own.description : "";
    return { name, type, choices, description, fallback: own.default, isRequired: required.includes(name) };
  });
  return fields.sort((a, b) => b.isRequired - a.isRequired);
}

/** An optional argument is often written as a choice between its real schema and null. */
function onlyOption(schema) {
  const options = [schema?.anyOf ?? schema?.oneOf ?? []].flat().filter((option) => option?.type !== "null");
  return options.length === 1 ? options[0] : {};
}

function control({ type, choices, fallback }, props) {
  const label = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const placeholder = fallback == null ? { array: "[ ]", object: "{ }" }[type] : label(fallback);
  if (choices) {
    const options = choices.map((choice) => h("option", { value: JSON.stringify(choice) }, label(choice)));
    return h("select", props, h("option", { value: "" }, placeholder ? `Default: ${placeholder}` : "Not set"), options);
  }
  if (type === "integer" || type === "number") return h("input", { ...props, placeholder, autocomplete: "off" });
  return h("textarea", { ...props, placeholder, rows: 1, spellcheck: "false", onkeydown: submitOnEnter });
}

function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
