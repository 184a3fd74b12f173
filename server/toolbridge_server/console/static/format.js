const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const number = (value = 0) => whole.format(value);
export const short = (value = 0) => (Math.abs(value) < 10_000 ? whole.format(value) : compact.format(value));
export const count = (value = 0, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clock = (seconds) => new Date(1000 * seconds).toLocaleTimeString("en-GB");
export const day = (seconds) =>
  new Date(1000 * seconds).toLocaleDateString("en-GB", { weekday: "short", day: "numeric", month: "short" });

export function percent(part, of) {
  const share = of ? (100 * part) / of : 0;
  // 99.6% is not all of it.
  return `${share < 100 ? Math.min(Math.round(share), 99) : Math.round(share)}%`;
}

export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 2 : 0)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** Spells out the characters that could hide or reorder part of a call. */
export function visible(text) {
  const spell = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const hidden = /(?![\n\t])[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
  return text.replace(hidden, (character) => character.split("").map(spell).join(""));
}

/** JSON, indented; any other text as it is. It works on the text, since parsing would round a large integer. */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"(?:[^"\\]+|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + line();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return line() + token;
    }
    return token === "," ? token + line() : token === ":" ? ": " : token.trim();
  });
}
