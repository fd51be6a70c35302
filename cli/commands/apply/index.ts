import { type Command, Option } from "commander";
import {
  contextOption,
  example,
  outputOption,
  PLAN_ARGUMENT,
  repeatable,
  repeated,
  verboseOption,
} from "../../options.ts";
import type { ApplyFlags } from "./apply.ts";
import type { DiffFlags } from "./diff.ts";
import type { RollbackFlags } from "./rollback.ts";

export function registerDiff(program: Command): void {
  planCommand(program, "diff")
    .description("Show what apply would change; exits 3 if anything would")
    .option("--out <file>", "also save the diff, for `apply --approved`")
    .addHelpText(
      "after",
      example(
        "kkctl diff plan.yaml",
        "kkctl diff plan.yaml --out review.json",
        "kkctl diff plan.yaml --limit role=worker -o json",
      ),
    )
    .action(async (path: string, flags: DiffFlags & { out?: string }) => (await import("./diff.ts")).diff(path, flags));
}

export function registerApply(program: Command): void {
  planCommand(program, "apply")
    .description("Create, scale, upgrade or reconfigure as the plan says")
    .option("-y, --yes", "do not ask first; kkctl asks only on a terminal")
    .addOption(
      new Option("--approved <file>", "do only what this file from `diff --out` shows, and do not ask").conflicts(
        "takeOver",
      ),
    )
    .option("--take-over", "re-enrol, over SSH, agents that belong to another coordinator")
    .option("--acknowledge <field>", "go on without this KubeKey field and those below it, or `all`", repeatable)
    .addOption(verboseOption())
    .addHelpText("after", example("kkctl apply plan.yaml", "kkctl apply plan.yaml --yes --remove-node w3"))
    .action(async (path: string, flags: ApplyFlags) => (await import("./apply.ts")).apply(path, flags));
}

export function registerRollback(program: Command): void {
  withApplyOptions(program.command("rollback"))
    .description("Go back to an earlier revision of a plan, keeping today's registry passwords")
    .option("--to <revision>", "the default is the last one before the current whose run succeeded")
    .option("--plan <name>", "which plan, if there are several")
    .option("-y, --yes", "do not ask first; kkctl asks only on a terminal")
    .addOption(verboseOption())
    .addHelpText("after", example("kkctl rollback", "kkctl rollback --plan prod --to 12"))
    .action(async (flags: RollbackFlags) => (await import("./rollback.ts")).rollback(flags));
}

/** Declares a command with the arguments that `diff` and `apply` share, so that one shows what the other does. */
function planCommand(program: Command, name: string): Command {
  return withApplyOptions(program.command(name).argument("<plan>", PLAN_ARGUMENT))
    .option("--bundle <file>", "take binaries, images and packages from this bundle (repeatable)", repeated)
    .option("--bundle-key <file>", "require that this public key's owner signed the bundles");
}

function withApplyOptions(command: Command): Command {
  return command
    .option("--limit <selector>", "only these nodes: NAME, role=ROLE or LABEL=VALUE (repeatable)", repeatable)
    .option("--remove-node <name>", "agree that this node leaves the plan (repeatable)", repeatable)
    .option("--skip-unreachable", "go on without the nodes that are down")
    .option("--purge", "also remove the packages and data that leave the plan")
    .addOption(contextOption())
    .addOption(outputOption());
}
