import { type Command, Option } from "commander";
import { ARCHES } from "../../../shared/values/arch.ts";
import { contextOption, example, outputOption, repeatable } from "../../options.ts";
import type { AgentFlags } from "./agents.ts";
import type { InstallFlags, PackageFlags, SignFlags, TokenFlags } from "./enrol.ts";
import type { UninstallFlags } from "./uninstall.ts";
import type { UpgradeFlags } from "./upgrade.ts";

export function registerAgent(program: Command): void {
  const agent = program
    .command("agent")
    .description("Enrol, renew, upgrade, revoke and remove agents")
    .addHelpText("after", example("kkctl agent list", "kkctl agent upgrade plan.yaml"));
  registerEnrolment(agent);
  registerUpkeep(agent);
}

function registerEnrolment(agent: Command): void {
  const forNode = (name: string): Command =>
    agent
      .command(name)
      .argument("<node>", "the node's name in the plan")
      .requiredOption("--plan <name>", "the plan's name; it need not have been applied yet")
      .addOption(contextOption());

  agent
    .command("install")
    .description("Install the agents over SSH and change nothing else, so that `diff` can look at the hosts")
    .argument("<plan>", "the plan")
    .option("--limit <selector>", "only these nodes: NAME, role=ROLE or LABEL=VALUE (repeatable)", repeatable)
    .option("--skip-unreachable", "go on without the nodes that are down")
    .option("--take-over", "re-enrol agents that belong to another coordinator")
    .addOption(contextOption())
    .addHelpText("after", example("kkctl agent install plan.yaml && kkctl diff plan.yaml"))
    .action(async (path: string, flags: InstallFlags) => (await import("./enrol.ts")).install(path, flags));

  forNode("sign")
    .description("Enrol an agent by hand: read its request from standard input, and print its certificates")
    .addHelpText("after", example("kk-agent request | kkctl agent sign w1 --plan prod | kk-agent enrol"))
    .action(async (node: string, flags: SignFlags) => (await import("./enrol.ts")).sign(node, flags));

  forNode("token")
    .description("Print a token with which one node can join a standing coordinator, once")
    .option("--ttl <duration>", "how long it lasts, up to 30d", "1h")
    .addOption(outputOption())
    .addHelpText("after", example("kkctl agent token w4 --plan prod --ttl 2h > token"))
    .action(async (node: string, flags: TokenFlags) => (await import("./enrol.ts")).token(node, flags));

  agent
    .command("package")
    .description("Write the agent, its runtime and its installer as a .tar.gz, for hosts that kkctl cannot log in to")
    .argument("<plan>", "the plan, for its `agent` and `downloads` settings")
    .requiredOption("--out <file>", "where to write it")
    .addOption(new Option("--arch <arch>", "the hosts' processor").choices(ARCHES).default("amd64"))
    .addHelpText("after", example("kkctl agent package plan.yaml --out kk-agent.tar.gz"))
    .action(async (path: string, flags: PackageFlags) => (await import("./enrol.ts")).pack(path, flags));
}

function registerUpkeep(agent: Command): void {
  const reporting = (name: string): Command => agent.command(name).addOption(contextOption()).addOption(outputOption());
  const ofPlan = (name: string): Command => reporting(name).option("--plan <name>", "the plan, if there are several");

  ofPlan("list")
    .description("Show each agent's version and when its certificate ends")
    .addHelpText("after", example("kkctl agent list -o json"))
    .action(async (flags: AgentFlags) => (await import("./agents.ts")).list(flags));

  ofPlan("renew")
    .description("Give agents new keys and certificates now, even if theirs have expired")
    .argument("[node...]", "the default is all")
    .addHelpText("after", example("kkctl agent renew w1"))
    .action(async (nodes: string[], flags: AgentFlags) => (await import("./agents.ts")).renew(nodes, flags));

  ofPlan("revoke")
    .description("Stop trusting a node, and void its unused tokens; nothing on it changes")
    .argument("<node>", "the node's name in the plan")
    .addHelpText("after", example("kkctl agent revoke w3"))
    .action(async (node: string, flags: AgentFlags) => (await import("./agents.ts")).revoke(node, flags));

  reporting("upgrade")
    .description("Give the nodes this kkctl's agent, one first and then in waves")
    .argument("<plan>", "the plan, for its `agent` and `downloads` settings")
    .argument("[node...]", "the default is all")
    .option("--batch <count>", "how many nodes each later wave has", "10")
    .option("--skip-unreachable", "go on without the nodes that are down")
    .addHelpText("after", example("kkctl agent upgrade plan.yaml --batch 25"))
    .action(async (path: string, nodes: string[], flags: UpgradeFlags) =>
      (await import("./upgrade.ts")).upgrade(path, nodes, flags),
    );

  reporting("uninstall")
    .description("Remove the agent, over SSH, from nodes that have left their plan or were revoked")
    .argument("<plan>", "a plan that says how to log in to the nodes")
    .argument("[node...]", "the default is all")
    .addHelpText("after", example("kkctl reset --confirm prod && kkctl agent uninstall plan.yaml"))
    .action(async (path: string, nodes: string[], flags: UninstallFlags) =>
      (await import("./uninstall.ts")).uninstall(path, nodes, flags),
    );
}
