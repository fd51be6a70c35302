import type { Command } from "commander";
import type { SignFlags } from "../admin/enrol.ts";
import { contextOption } from "../connect/option.ts";
import { example } from "../output/format.ts";

export function registerAgent(program: Command): void {
  const agent = program
    .command("agent")
    .description("Enrol agents")
    .addHelpText("after", example("kkctl agent sign w1 --plan prod < request.pem"));

  agent
    .command("sign")
    .description("Enrol an agent by hand: read its request from standard input, and print its certificates")
    .argument("<node>", "the node's name in the plan")
    .requiredOption("--plan <name>", "the plan's name; it need not have been applied yet")
    .addOption(contextOption())
    .addHelpText("after", example("kk-agent request | kkctl agent sign w1 --plan prod | kk-agent enrol"))
    .action(async (node: string, flags: SignFlags) => (await import("../admin/enrol.ts")).sign(node, flags));
}
