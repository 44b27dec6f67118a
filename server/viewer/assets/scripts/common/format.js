// Figures and names as text.

export const NOTHING = "–";

// Like toFixed, but an exact tie goes to the even digit, as in Python. So 6.25 is 6.2 here and in the terminal.
export function fixed(value, digits) {
  const isTie = Math.abs(value * 2 ** (digits + 1)) % 2 === 1;
  const scale = 10 ** digits;
  return (isTie ? (2 * Math.round((value * scale) / 2)) / scale : value).toFixed(digits);
}

export const points = (score) => (score == null ? NOTHING : fixed(100 * score, 1));
export const signed = (score) => (score > 0 ? "+" : "") + points(score);
export const percent = (share) => (share == null ? NOTHING : `${points(share)}%`);
export const whole = (number) => (number == null ? NOTHING : Math.round(number).toLocaleString("en"));
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) =>
  name.replaceAll("_", " ").replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const dotted = (...parts) => parts.flat().filter(Boolean).join(" · ");

export function interval({ ci_low, ci_high }, write = points) {
  return ci_low == null ? "" : range([ci_low, ci_high], write);
}

export const range = ([lowest, highest], write = points) => `${write(lowest)} to ${write(highest)}`;

export function pValue(value) {
  if (value == null) return NOTHING;
  return value < 0.001 ? "< 0.001" : String(value);
}

export function dollars(cost) {
  if (cost == null) return NOTHING;
  return `$${cost > 0 && cost < 0.1 ? Number(cost.toPrecision(2)) : fixed(cost, 2)}`;
}

export function duration(seconds) {
  if (seconds == null) return NOTHING;
  if (seconds < 10) return `${fixed(seconds, 1)} s`;
  const rounded = Math.round(seconds);
  if (rounded < 90) return `${rounded} s`;
  if (rounded < 5400) return `${Math.floor(rounded / 60)} min ${rounded % 60} s`;
  return `${fixed(seconds / 3600, 1)} h`;
}

export function bytes(size) {
  if (size < 1000) return plural(size, "byte");
  return size < 1e6 ? `${fixed(size / 1e3, 1)} kB` : `${fixed(size / 1e6, 1)} MB`;
}

export function moment(timestamp) {
  return new Date(timestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export function someOf(names, most = 3) {
  const more = names.length > most ? ` and ${names.length - most} more` : "";
  return names.slice(0, most).join(", ") + more;
}

export function pairName({ model, harness, variation }) {
  return `${model} on ${harness}${variation ? ` [${variation}]` : ""}`;
}

export function valueText(value) {
  if (value == null) return "not set";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return value.map(valueText).join(", ") || "none";
  return typeof value === "string" ? value : JSON.stringify(value);
}
