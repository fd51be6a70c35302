import { readFile } from "node:fs/promises";
import { Argument, type Command } from "commander";
import { packageFile } from "../../shared/package-file.ts";
import { candidatesFor } from "../completion/candidates.ts";
import { example } from "../output/format.ts";

export function registerCompletion(program: Command): void {
  program
    .command("completion")
    .description("Print the script that makes a shell complete kkctl's commands and flags")
    .addArgument(new Argument("<shell>", "your shell").choices(["bash", "zsh", "fish"]))
    .addHelpText("after", example("source <(kkctl completion bash)", "kkctl completion fish | source"))
    .action(async (shell: string) => {
      process.stdout.write(await readFile(packageFile(`deploy/completions/kkctl.${shell}`)));
    });

  // Those scripts ask this, so they cannot fall behind the commands.
  program
    .command("complete-words", { hidden: true })
    .argument("[word...]")
    .addHelpText("after", example("kkctl complete-words runs"))
    .action((words: string[]) => {
      for (const { word, about } of candidatesFor(program, words)) process.stdout.write(`${word}\t${about}\n`);
    });
}
