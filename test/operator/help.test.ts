import { readFileSync, symlinkSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { Command } from "commander";
import { execa } from "execa";
import { beforeAll, describe, expect, it } from "vitest";
import { commands } from "../../cli/commands/index.ts";
import { installTools } from "../lab/machine.ts";
import { tempDir } from "../support/index.ts";
import { put } from "./site.ts";

const helpOf = async (program, ...words) => (await execa(`dist/${program}.mjs`, [...words, "--help"])).stdout;
const examplesIn = (help) => help.split("\nExample:\n")[1] ?? "";

describe("--help has an example", () => {
  it("for every command of kkctl, with flags that exist", async () => {
    const program = new Command("kkctl");
    for (const register of commands) register(program);
    const below = (parent) =>
      parent.commands
        .filter((command) => parent.createHelp().visibleCommands(parent).includes(command))
        .flatMap((command) => [command, ...below(command)]);
    const nameOf = (command) => (command.parent ? `${nameOf(command.parent)} ${command.name()}` : command.name());
    expect(below(program).length).toBeGreaterThan(40);
    for (const command of below(program)) {
      const printed = [];
      command.configureOutput({ writeOut: (text) => printed.push(text) }).outputHelp();
      const [usage] = printed.join("").split("\nExample:\n");
      const own = examplesIn(printed.join("")).match(new RegExp(`${nameOf(command)}\\b[^|&\\n]*`, "g"));
      expect(own, nameOf(command)).not.toBeNull();
      if (command.commands.length > 0) continue;
      for (const flag of own.join(" ").match(/--[\w-]+/g) ?? []) expect(usage, nameOf(command)).toContain(flag);
    }
    expect(examplesIn(await helpOf("kkctl"))).toContain("kkctl ");
  });

  it("for the agent, and for every command of the coordinator", async () => {
    expect(examplesIn(await helpOf("kk-agent"))).toContain("kk-agent ");
    const top = await helpOf("kk-coordinator");
    expect(examplesIn(top)).toContain("kk-coordinator ");
    const names = /Commands:\n(.*?)\n\n/s.exec(top)[1].match(/(?<=^ {2})(?!help)\w+/gm);
    expect(names).toContain("serve");
    for (const name of names)
      expect(examplesIn(await helpOf("kk-coordinator", name))).toContain(`kk-coordinator ${name}`);
  });
});

describe("completion", () => {
  const dir = tempDir("completion");
  const env = { PATH: [dir, process.env.PATH].join(delimiter), HOME: dir, ZDOTDIR: dir, XDG_CONFIG_HOME: dir };
  const shell = async (argv) => (await execa(argv[0], argv.slice(1), { env, cwd: dir, timeout: 120_000 })).stdout;
  beforeAll(async () => {
    await installTools({ zsh: "zsh", fish: "fish" });
    symlinkSync(resolve("dist/kkctl.mjs"), join(dir, "kkctl"));
    put(join(dir, "plan.yaml"), "");
  });

  it("works in bash", async () => {
    const script = `source <(kkctl completion bash)
      try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _kkctl; echo "\${COMPREPLY[*]}"; }
      try kkctl runs ""; try kkctl status --output = j; try kkctl apply pl; try kkctl apply --context runs --sk`;
    expect(await shell(["bash", "-c", script])).toBe("list show watch cancel help\njson\n\n--skip-unreachable");
  });

  it("works in fish", async () => {
    const script = "kkctl completion fish | source; complete -C 'kkctl runs sh'; complete -C 'kkctl apply pl'";
    expect(await shell(["fish", "--no-config", "-c", script])).toMatch(/^show\tA run's tasks.*\nplan\.yaml/);
  });

  it("works in zsh", async () => {
    // zsh completes only on a terminal. The line is typed to a kkctl that by then only notes its words.
    put(
      join(dir, ".zshrc"),
      `autoload -U compinit; compinit -u -D; source <(kkctl completion zsh)
      kkctl() { if [[ $1 == complete-words ]]; then command kkctl "$@"; else print -r -- "$*" >typed; exit; fi }`,
    );
    const script = `zmodload zsh/zpty; zpty z zsh -d -i; zpty -r z out '*[#%] *'
      zpty -w z $'kkctl val\\t--inp\\tpl\\t'; while zpty -r z out; do :; done`;
    await shell(["zsh", "-f", "-c", script]);
    expect(readFileSync(join(dir, "typed"), "utf8")).toBe("validate --inputs plan.yaml\n");
  });
});
