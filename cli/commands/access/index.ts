import { type Command, Option } from "commander";
import type { ConnectOptions } from "../../../client/connect.ts";
import { contextOption, example, outputOption, repeatable } from "../../options.ts";
import type { OutputOptions } from "../../output/format.ts";
import type { IssueFlags } from "./credentials.ts";
import type { StateFlags } from "./state.ts";

export function registerContext(program: Command): void {
  const context = program
    .command("context")
    .description("Choose which coordinator kkctl talks to")
    .addHelpText("after", example("kkctl context add prod admin.json", "kkctl context use embedded"));
  context
    .command("list")
    .description("Show the contexts, and which is current")
    .addOption(outputOption())
    .addHelpText("after", example("kkctl context list"))
    .action(async (flags: OutputOptions) => (await import("./contexts.ts")).list(flags));
  context
    .command("add")
    .description("Store a credentials file under a name, and make it current")
    .argument("<name>", "what to call it")
    .argument("<file>", "from `kk-coordinator setup` or `kkctl credentials issue`; - is standard input")
    .option("--replace", "overwrite a context of that name")
    .addHelpText("after", example("kkctl context add prod setup/admin.json"))
    .action(async (name: string, file: string, flags: { replace?: boolean }) =>
      (await import("./contexts.ts")).add(name, file, flags),
    );
  context
    .command("use")
    .description("Make a context current")
    .argument("<name>", "a stored context, or `embedded`")
    .addHelpText("after", example("kkctl context use prod"))
    .action(async (name: string) => (await import("./contexts.ts")).use(name));
  context
    .command("remove")
    .description("Delete a context and its key from this machine")
    .argument("<name>", "a stored context")
    .addHelpText("after", example("kkctl context remove prod"))
    .action(async (name: string) => (await import("./contexts.ts")).remove(name));
}

export function registerCredentials(program: Command): void {
  const credentials = program
    .command("credentials")
    .description("Let other people and programs use a standing coordinator")
    .addHelpText("after", example("kkctl credentials issue dana --role viewer --out dana.json"));
  credentials
    .command("issue")
    .description("Write a credentials file, for `kkctl context add`")
    .argument("<name>", "whose they are; the history of runs shows it")
    .addOption(
      new Option("--role <role>", "what they may do").choices(["viewer", "planner", "admin"]).default("viewer"),
    )
    .option("--plan <name>", "limit them to this plan (repeatable)", repeatable)
    .option("--ttl <duration>", "how long they last", "365d")
    .requiredOption("--out <file>", "a new file")
    .addOption(contextOption())
    .addHelpText(
      "after",
      example(
        "kkctl credentials issue ci --role admin --ttl 90d --out ci.json",
        "kkctl credentials issue pr --role planner --plan prod --out pr.json",
      ),
    )
    .action(async (name: string, flags: IssueFlags) => (await import("./credentials.ts")).issue(name, flags));
  credentials
    .command("revoke")
    .description("Refuse all credentials of that name, for good")
    .argument("<name>", "whose they are")
    .addOption(contextOption())
    .addHelpText("after", example("kkctl credentials revoke dana"))
    .action(async (name: string, flags: ConnectOptions) => (await import("./credentials.ts")).revoke(name, flags));
}

export function registerState(program: Command): void {
  const state = program
    .command("state")
    .description("Back up or restore the coordinator's keys, plans and runs")
    .addHelpText("after", example("kkctl state backup prod.backup --passphrase-file passphrase.txt"));
  const withFile = (name: string): Command =>
    state
      .command(name)
      .argument("<file>", "the backup")
      .option("--passphrase-file <file>", "its passphrase, if not $KKCTL_PASSPHRASE; - is standard input")
      .addOption(contextOption())
      .addOption(outputOption())
      .addHelpText("after", example(`kkctl state ${name} prod.backup --passphrase-file passphrase.txt`));
  withFile("backup")
    .description("Write them to a file, encrypted under a passphrase")
    .action(async (file: string, flags: StateFlags) => (await import("./state.ts")).backup(file, flags));
  withFile("restore")
    .description("Load a backup into a coordinator that has no plan yet")
    .action(async (file: string, flags: StateFlags) => (await import("./state.ts")).restore(file, flags));
}
