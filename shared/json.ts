/** Parses a JSON object. Text that is not JSON gives an empty one. */
export function parseObject(text: string): Record<string, unknown> {
  try {
    return { ...JSON.parse(text) };
  } catch {
    return {};
  }
}
