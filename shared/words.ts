/** The first few of what may be a thousand names. */
export function someOf(names: readonly string[], most = 5): string {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
}

/** A protobuf enum's constant as people and scripts see it, such as `rolled-back`. */
export function constantLabel(constant = "UNKNOWN"): string {
  return constant.toLowerCase().replaceAll("_", "-");
}
