// A form for a tool's arguments. It only collects text: the bridge checks that against the real schema.

import { h } from "./dom.js";

/** `values` maps each argument's name to what has been typed for it, and `faults` to what was wrong with it. */
export function argumentsForm(schema, values, faults) {
  const fields = fieldsOf(schema);
  if (!fields.length) return h("p.muted", null, "It takes no arguments.");
  return fields.map((field, place) => {
    const fault = Object.hasOwn(faults, field.name) && faults[field.name];
    const props = {
      id: `argument-${place}`,
      value: values.get(field.name) ?? "",
      "aria-required": field.isRequired,
      "aria-invalid": Boolean(fault),
      "aria-describedby": `fault-${place} about-${place}`,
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
      fault && h("p.fault", { id: `fault-${place}` }, fault),
      field.keys && h("p.muted.clamp", null, field.keys),
      h("p.muted.clamp", { id: `about-${place}` }, field.description),
    );
  });
}

/** The JSON is put together as text, so that a number arrives exactly as it was typed. A blank field has its default. */
export function argumentsText(schema, values) {
  const pairs = fieldsOf(schema).flatMap((field) => {
    const typed = values.get(field.name);
    if (!typed && field.fallback == null) return [];
    return `${JSON.stringify(field.name)}:${typed ? jsonOf(field, typed) : JSON.stringify(field.fallback)}`;
  });
  return `{${pairs.join(",")}}`;
}

/** What to type in each field to get these arguments. Throws if nothing that is typed would give them. */
export function valuesOf(schema, text) {
  const exact = (key, value, context) => (typeof value === "number" ? JSON.rawJSON(context.source) : value);
  const given = JSON.parse(text, exact);
  if (Object.getPrototypeOf(given ?? 0) !== Object.prototype) throw new Error("it is not an object.");
  const fields = new Map(fieldsOf(schema).map((field) => [field.name, field]));
  const typedFor = ([name, value]) => {
    const [field, json] = [fields.get(name), JSON.stringify(value)];
    if (!field) throw new Error(`there is no field for ${name}.`);
    const typed = isText(field) ? String(value) : json;
    const isChoice = field.choices?.some((choice) => JSON.stringify(choice) === json) ?? true;
    if (!typed || !isChoice || jsonOf(field, typed) !== json) throw new Error(`${name} cannot hold ${json.slice(0, 40)}.`);
    return [name, typed];
  };
  return new Map(Object.entries(given).map(typedFor));
}

function isText(field) {
  return field.type === "string" && !field.choices;
}

function jsonOf(field, typed) {
  return !isText(field) && isJson(typed) ? typed : JSON.stringify(typed);
}

/** A hint of the keys of an object, or of each object in a list. */
function keysOf(schema) {
  const { properties, required } = { ...onlyOption(schema.items), ...(schema.items ?? schema) };
  const key = ([name, own]) => {
    const notes = [own?.type ?? onlyOption(own).type, Array.isArray(required) && required.includes(name) && "required"];
    return notes.some(Boolean) ? `${name} (${notes.filter(Boolean).join(", ")})` : name;
  };
  const keys = Object.entries(properties ?? {}).map(key);
  return keys.length > 0 && `${schema.items ? "Keys of each item" : "Keys"}: ${keys.join(", ")}`;
}

function fieldsOf(schema) {
  const required = Array.isArray(schema.required) ? schema.required : [];
  const fields = Object.entries(schema.properties).map(([name, given]) => {
    const own = { ...onlyOption(given), ...given };
    const types = [own.type].flat().filter((type) => typeof type === "string" && type !== "null");
    const type = types.length === 1 ? types[0] : "JSON";
    const choices = Array.isArray(own.enum) ? own.enum : type === "boolean" ? [true, false] : null;
    const description = typeof own.description === "string" ? own.description : "";
    return { name, type, choices, description, keys: keysOf(own), fallback: own.default, isRequired: required.includes(name) };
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
