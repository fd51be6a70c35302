/** What moves the cursor, starts a line unseen, or turns the direction of what follows. */
export const STEERING = /[^\P{Cc}\n\t]|[\p{Bidi_Control}\u2028\u2029]/gu;

/** Text from nodes and files must not steer the operator's terminal. */
export function printable(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(STEERING, "\uFFFD");
}

/** A line of progress. */
export function note(line: string): void {
  process.stderr.write(`${hanging(line)}\n`);
}

/** The same, with its later lines set in, so that none can pass for one of kkctl's own. */
export function hanging(text: string, indent = 4): string {
  return printable(text).replaceAll("\n", `\n${" ".repeat(indent)}`);
}
