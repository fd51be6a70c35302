import { createInterface } from "node:readline";
import { KkError } from "../../shared/errors.ts";

export function canAsk(): boolean {
  return process.stdin.isTTY === true && process.stderr.isTTY === true;
}

/** Returns only on a yes. End of input and Ctrl-C are a no. */
export async function confirm(question: string): Promise<void> {
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await new Promise<string | undefined>((resolve) => {
    prompt.once("close", () => resolve(undefined)).question(`${question} [y/N] `, resolve);
  });
  prompt.close();
  if (answer === undefined) process.stderr.write("\n");
  if (/^y(es)?$/i.test(answer?.trim() ?? "")) return;
  throw new KkError({ code: "cancelled", message: "nothing was changed", remedy: "Answer y, or give --yes." });
}
