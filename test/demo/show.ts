import { execa } from "execa";

export const KKCTL = [process.execPath, "dist/kkctl.mjs"];

/** Prints a command as one would type it, then runs it on the terminal. */
export async function show(typed: string, argv: string[], env?: Record<string, string | undefined>): Promise<void> {
  console.log(`\n$ ${typed}`);
  const [program = "", ...args] = argv;
  if ((await execa(program, args, { env, stdio: "inherit", reject: false })).failed) throw new Error(`${typed} failed`);
}
