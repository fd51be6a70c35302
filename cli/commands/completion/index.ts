import { readFile } from "node:fs/promises";
import { Argument, type Command, type Option } from "commander";
import { packageFile } from "../../../shared/product.ts";
import { example } from "../../options.ts";

interface Candidate {
  readonly word: string;
  readonly about: string;
}

export function registerCompletion(program: Command): void {
  program
    .command("completion")
    .description("Print the script that makes a shell complete kkctl's commands and flags")
    .addArgument(new Argument("<shell>", "your shell").choices(["bash", "zsh", "fish"]))
    .addHelpText("after", example("source <(kkctl completion bash)", "kkctl completion fish | source"))
    .action(async (shell: string) => {
      process.stdout.write(await readFile(packageFile(`deploy/completions/kkctl.${shell}`)));
    });

  // The completion scripts call this command, so they never go out of date.
  program
    .command("complete-words", { hidden: true })
    .argument("[word...]")
    .addHelpText("after", example("kkctl complete-words runs"))
    .action((words: string[]) => {
      for (const { word, about } of candidatesFor(program, words)) process.stdout.write(`${word}\t${about}\n`);
    });
}

/** What the last of these words can become. With none, the shell offers file names. */
function candidatesFor(program: Command, words: readonly string[]): Candidate[] {
  const typed = words.at(-1) ?? "";
  let command = program;
  let awaitingValue: Option | undefined;
  let position = 0;
  for (const word of words.slice(0, -1)) {
    if (awaitingValue) {
      if (word !== "=") awaitingValue = undefined; // bash splits --flag=value into three words
    } else if (word.startsWith("-") && word !== "-") {
      awaitingValue = command.options.find(({ long, short, required }) => required && [long, short].includes(word));
    } else {
      const next = command.commands.find((candidate) => candidate.name() === word);
      if (next) command = next;
      else position += 1;
    }
  }

  const help = command.createHelp();
  const choices = (values: readonly string[] = []): Candidate[] => values.map((word) => ({ word, about: "" }));
  const all = (): Candidate[] => {
    if (awaitingValue) return choices(awaitingValue.argChoices);
    if (typed.startsWith("-")) {
      return help
        .visibleOptions(command)
        .flatMap(({ long: word, description: about }) => (word ? { word, about } : []));
    }
    if (command.commands.length === 0) return choices(command.registeredArguments[position]?.argChoices);
    return help.visibleCommands(command).map((child) => ({ word: child.name(), about: child.description() }));
  };
  return all().filter(({ word }) => word.startsWith(typed));
}
