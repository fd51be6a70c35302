/** Characters that move the cursor, start a line unseen, or turn the direction of what follows. */
export const STEERING = /[^\P{Cc}\n\t]|[\p{Bidi_Control}\u2028\u2029]/gu;

/** Replaces the characters with which text from nodes and files could steer the operator's terminal. */
export function printable(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(STEERING, "\uFFFD");
}

/** Writes a line of progress to standard error. */
export function note(line: string): void {
  process.stderr.write(`${hanging(line)}\n`);
}

/** Printable text with its later lines indented, so that none can pass for one of kkctl's own. */
export function hanging(text: string, indent = 4): string {
  return printable(text).replaceAll("\n", `\n${" ".repeat(indent)}`);
}
