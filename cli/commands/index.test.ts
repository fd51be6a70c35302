import { Command } from "commander";
import { expect, test } from "vitest";
import { commands } from "./index.ts";

const program = new Command("kkctl");
for (const register of commands) register(program);
const below = (parent, path) =>
  parent.commands.flatMap((command) => [
    [`${path} ${command.name()}`, command],
    ...below(command, `${path} ${command.name()}`),
  ]);

test.each(below(program, "kkctl"))("%s --help has an example", (path, command) => {
  let help = "";
  command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
  expect(help.split("Example:")[1]).toContain(path);
});
