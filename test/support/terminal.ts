import { execa } from "execa";
import { quoted } from "../../shared/words.ts";
import { type KkctlOptions, kkctlEnv } from "./kkctl.ts";

/** Runs kkctl on a terminal. At each of its questions it calls `meanwhile` with the output so far, and answers yes. */
export async function answerYes(
  args: readonly string[],
  options: KkctlOptions,
  meanwhile: (output: string) => unknown = () => {},
): Promise<{ exitCode?: number; output: string }> {
  const command = [...(options.lab?.entry ?? []), process.execPath, "dist/kkctl.mjs", ...args].map(quoted).join(" ");
  const env = { ...(await kkctlEnv(options)), TERM: "dumb" };
  const terminal = execa("script", ["-qefc", command, "/dev/null"], { env, reject: false });
  let [output, answered] = ["", 0];
  for await (const chunk of terminal.stdout) {
    output += chunk;
    if (output.split("[y/N]").length - 1 === answered) continue;
    answered++;
    await meanwhile(output);
    terminal.stdin.write("y\n");
  }
  return { exitCode: (await terminal).exitCode, output };
}
